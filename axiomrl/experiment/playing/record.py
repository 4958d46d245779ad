"""Records episodes of trained policies as a dataset."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym

from axiomrl.config.extras import load_feature
from axiomrl.envs.adapters.batch import LONGEST_EPISODE, close_quietly
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.errors import RunError, SettingsError, failures_of
from axiomrl.experiment.playing.agent import Agent, trained_policy
from axiomrl.sampling.global_random import seed_globals
from axiomrl.storage.checkpoints import Checkpoint


class Recording(NamedTuple):
    """One episode, in the env's own values. It has one more observation, and mask, than it has actions."""

    observations: list[Any]
    masks: list[Any]
    actions: list[Any]
    rewards: list[float]
    terminated: bool


@failures_of("recording")
def record(
    checkpoints: list[Checkpoint], name: str, episodes: int, stochastic: bool, seed: int
) -> list[float]:
    """The policies take turns, in the env of the first. Returns each episode's return."""
    config = checkpoints[0].config
    maker = EnvMaker.of(config)
    if not maker.family.can_loop() or (maker.native and maker.wrappers) or checkpoints[0].policy_map.agents:
        raise SettingsError(
            f"a dataset holds episodes of single envs with one agent, which {config.env} is not"
        )
    source, returns = EnvSource.of(replace(maker, native=False), config), []
    for checkpoint in checkpoints:
        checkpoint.fitted(config.env, source.policy_map)
    agents = [Agent(trained_policy(checkpoint)) for checkpoint in checkpoints]
    seed_globals(seed)

    def played(env: gym.Env) -> Iterator[Recording]:
        for number in range(episodes):
            agent, layout = agents[number % len(agents)], source.policy_map.layouts[0].stacked(1)
            yield (episode := _play(env, layout, agent, stochastic, None if number else seed))
            returns.append(sum(episode.rewards))

    env = source.maker.single()
    try:
        load_feature("datasets").write(name, env, config, played(env))
    finally:
        close_quietly(env)
    return returns


def _play(env: gym.Env, layout: Layout, agent: Agent, stochastic: bool, seed: int | None) -> Recording:
    agent.reset()
    observation, info = env.reset(seed=seed)
    episode = Recording([deepcopy(observation)], [deepcopy(info.get(MASK_KEY))], [], [], False)
    rows = layout.empty_rows(1)

    def check(reward: float) -> None:
        layout.write(rows, 0, observation, info)
        for error in layout.bad_values(rows, [reward]).values():
            raise RunError(f"the env returned {error} at step {len(episode.actions)} of an episode")

    check(0)
    for _ in range(LONGEST_EPISODE):
        mask = rows[MASK_KEY][0] if layout.mask_source else None
        episode.actions.append(agent.act(observation, mask, stochastic))
        observation, reward, terminated, truncated, info = env.step(deepcopy(episode.actions[-1]))
        episode.observations.append(deepcopy(observation))  # an env may reuse its arrays
        episode.masks.append(deepcopy(info.get(MASK_KEY)))
        episode.rewards.append(float(reward))
        check(episode.rewards[-1])
        if terminated or truncated:
            return episode._replace(terminated=bool(terminated))
    raise RunError(f"an episode has lasted {LONGEST_EPISODE:,} steps; give the env a time limit")
