"""Records episodes of trained policies as a dataset."""

from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.spaces.layout import Layout
from axiomrl.errors import SettingsError, failures_of
from axiomrl.experiment.playing.evaluation import fitted_source, only_env, team_of
from axiomrl.sampling.global_random import seed_globals
from axiomrl.sampling.playing import play_episodes
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.dataset_formats import dataset_format


class Recording(NamedTuple):
    """One episode, in the env's own values. It has one more observation, and mask, than it has actions."""

    observations: list[Any]
    masks: list[Any]
    actions: list[Any]
    rewards: list[float]
    terminated: bool


class _Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the present episode. It makes copies, since an env may reuse its arrays."""

    def __init__(self, env: gym.Env, layout: Layout) -> None:
        super().__init__(env)
        self._mask_in = layout.mask_in

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self.episode = Recording([deepcopy(observation)], [deepcopy(self._mask_in(info))], [], [], False)
        return observation, info

    def step(self, action: Any) -> Any:
        self.episode.actions.append(deepcopy(action))
        observation, reward, terminated, _, info = result = self.env.step(action)
        self.episode.observations.append(deepcopy(observation))
        self.episode.masks.append(deepcopy(self._mask_in(info)))
        self.episode.rewards.append(float(reward))
        self.episode = self.episode._replace(terminated=bool(terminated))
        return result


@failures_of("recording")
def record(
    checkpoints: list[Checkpoint], name: str, episodes: int, stochastic: bool, seed: int
) -> list[float]:
    """The policies take turns, in the env of the first. Returns each episode's return."""
    config = only_env(checkpoints[0].config)
    maker = EnvMaker.of(config)
    if not maker.family.can_loop() or (maker.native and maker.wrappers) or checkpoints[0].policy_map.agents:
        raise SettingsError(
            f"a dataset holds episodes of single envs with one agent, which {config.env} is not"
        )
    source = EnvSource.probe(config, replace(maker, native=False))
    source, *_ = (fitted_source(replace(checkpoint, config=config), source) for checkpoint in checkpoints)
    seed_globals(seed)
    returns: list[float] = []
    layout = source.policy_map.layouts[0]
    envs = source.batch(
        range(1), np.random.default_rng(seed), make=lambda: _Recorder(source.maker.single(), layout)
    )
    envs.first_seed = seed
    with closing(envs):
        row, recorder = envs.start(), envs.instances[0]
        task = min(config.tasks, default="")
        teams = [
            team_of(who, envs, row, stochastic, seed + number, task) for number, who in enumerate(checkpoints)
        ]

        def recordings() -> Iterator[Recording]:
            for episode in play_episodes(envs, row, teams, episodes):
                yield recorder.episode
                returns.append(episode.episode_return)
                envs.opponents[:] = len(returns) % len(teams)

        dataset_format(name).write(name, recorder.env, config, recordings())
    return returns
