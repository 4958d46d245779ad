"""Plays whole episodes with a run's policies, among themselves or against an opponent."""

import itertools
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from statistics import fmean, pstdev
from typing import Any, Literal

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.agents import Pairing
from axiomrl.envs.adapters.batch import LONGEST_EPISODE, Episode
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import RunError, SettingsError, failures_of
from axiomrl.experiment.playing.on_simulator import evaluate_on_simulator
from axiomrl.experiment.playing.team import Team
from axiomrl.sampling.global_random import seed_globals
from axiomrl.shared.messages import Fault
from axiomrl.storage.checkpoints import Checkpoint

Opponent = Checkpoint | Literal["random"] | None
MOST_ENVS = 16


def on_evaluation_env(config: Config) -> Config:
    """Wrappers are made for one kind of env, so only without them is the kind chosen afresh."""
    return config.replace(
        env=config.eval_env or config.env,
        env_kwargs=config.env_kwargs | config.eval_env_kwargs,
        vectorize=config.vectorize if config.wrappers or not config.eval_env else "auto",
    )


def evaluation_envs(config: Config) -> dict[str, Config]:
    """The settings of each env that a run is evaluated on, by name. That of the first is empty."""
    found = {"": on_evaluation_env(config)}
    for name, kwargs in config.eval_envs.items():
        if not re.fullmatch(r"\w[\w.-]*", name) or name in ("info", "policy") or not isinstance(kwargs, dict):
            raise SettingsError(
                f'--eval-envs maps names to kwargs, as {{"hard": {{"level": 3}}}} does; {name!r} does not fit'
            )
        own = dict(kwargs)
        found[name] = on_evaluation_env(config.replace(eval_env=own.pop("env", None), eval_env_kwargs=own))
    return found


def summed_up(played: list[Episode], checkpoint: Checkpoint) -> dict[str, float]:
    """An `info/KEY` is the mean over the episodes whose last info had it."""
    returns = [episode.episode_return for episode in played]
    result = {
        "mean_return": fmean(returns),
        "std_return": pstdev(returns),
        "episodes": len(played),
        "mean_length": fmean(episode.length for episode in played),
        "steps": checkpoint.counters.steps,
        "seconds": checkpoint.counters.seconds,
    }
    for key in dict.fromkeys(key for episode in played for key in episode.info):
        name = f"info/{key}".encode(errors="backslashreplace").decode()
        result[name] = fmean(episode.info[key] for episode in played if key in episode.info)
    if played[0].opponent:
        for name, score in {"win_rate": 1, "loss_rate": 0}.items():
            result[name] = fmean(episode.score == score for episode in played)
    for role, name in enumerate(checkpoint.policy_map.roles if len(checkpoint.policy_map.roles) > 1 else ()):
        if own := [each.by_role[role] for each in played if each.by_role and role in each.by_role]:
            result[f"policy/{name}/mean_return"] = fmean(own)
    return result


def for_acting(config: Config) -> Config:
    """Envs need not make the global state that only a critic sees."""
    return config.replace(critic="separate", lockstep=False)


@failures_of("playing")
def evaluate(
    checkpoint: Checkpoint,
    episodes: int,
    stochastic: bool = False,
    seed: int = 0,
    watch: Callable[[Any], object] = id,
    maker: EnvMaker | None = None,
    most_envs: int | None = None,
    opponent: Opponent = None,
) -> list[Episode]:
    """Each env has its quota of episodes beforehand: taking the first to end would favour short ones.

    `watch` is given the first env whenever there are new observations.
    Against an opponent, the sides take turns.
    """
    checkpoint = checkpoint.of_member()
    config = for_acting(checkpoint.config)
    maker = replace(maker or EnvMaker.of(config), agent_order=tuple(checkpoint.policy_map.agents))
    if maker.family.steps_tensors or (config.simulator and maker.may_step_tensors):
        count = min(episodes, most_envs or config.num_envs)
        played = evaluate_on_simulator(
            checkpoint, config, maker, count, episodes, stochastic, seed, watch, bool(opponent)
        )
        if played:
            return played
    source = EnvSource.of(maker, config)
    policy_map = checkpoint.fitted(checkpoint.config.env, source.policy_map)
    source, count = replace(source, policy_map=policy_map), min(episodes, most_envs or MOST_ENVS)
    seed_globals(seed, gpus_too=False)
    quotas = [len(range(env, episodes, count)) for env in range(count)]
    columns = count * source.columns_per_env
    rows = policy_map.empty_rows(columns) | {
        "action": np.zeros((columns, policy_map.action_size), np.float32)
    }
    teams = [Team(checkpoint, policy_map, rows, stochastic, seed)]
    games = [itertools.count(env, count) for env in range(count)]
    pair = None
    if opponent:
        if isinstance(opponent, Checkpoint):
            opponent = replace(opponent, policy_map=opponent.policy_map.ordered_like(policy_map))
        _check_opponent(opponent, checkpoint.config.env, policy_map)
        teams.append(Team(opponent, policy_map, rows, stochastic, seed + 1))
        pair = lambda env: Pairing(next(games[env]) % (max(policy_map.sides) + 1), opponent=1)  # noqa: E731
    observations = {name: rows[name] for name in policy_map.fields}

    played = []
    with closing(source.batch(range(count), np.random.default_rng(seed), pair=pair)) as envs:
        final, steps_since_episode = envs.reset(observations), 0
        watch(envs.instances[0])
        while len(played) < episodes:
            if (steps_since_episode := steps_since_episode + 1) > LONGEST_EPISODE:
                raise RunError(f"an episode has lasted {LONGEST_EPISODE:,} steps; give the env a time limit")
            due = envs.observed.copy()
            due[final] = False
            for number, team in enumerate(teams):
                team.act(due & (envs.opponents == number), final)
            outcome = envs.step(rows["action"], observations)
            for broken in outcome.faults:
                raise RunError(Fault.of(f"the env failed at its step {broken.step}", broken.error).in_full)
            watch(envs.instances[0])
            final = outcome.final
            for episode in outcome.episodes:
                if quotas[episode.env]:
                    quotas[episode.env] -= 1
                    played.append(episode)
                    steps_since_episode = 0
    return played


def _check_opponent(opponent: Opponent, env: str, policy_map: PolicyMap) -> None:
    if len(policy_map.agents) < 2:
        raise SettingsError(f"--opponent needs an env with two sides, but {env} has one agent")
    if isinstance(opponent, Checkpoint) and policy_map.seen_by_agents != opponent.policy_map.seen_by_agents:
        raise SettingsError(f"the opponent was trained on other agents or spaces than those of {env}")
