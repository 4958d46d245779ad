"""Plays whole episodes with a run's policies, among themselves or against an opponent."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean, pstdev
from typing import Any, Literal

import numpy as np
import torch

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.agents import Pairing
from axiomrl.envs.adapters.batch import EnvBatch, close_quietly
from axiomrl.envs.adapters.episodes import Episode, Played
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.making.spec import open_env
from axiomrl.envs.making.state import set_step_counter
from axiomrl.errors import SettingsError, failures_of
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.models.team import Team, samples
from axiomrl.sampling.global_random import seed_globals
from axiomrl.sampling.playing import Play, Watch, play_each_way, play_episodes
from axiomrl.simulator.calls import Calls, adopt_torch_state
from axiomrl.simulator.envs import SimulatorEnvs
from axiomrl.sources.simulator import simulator_device
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.evaluations import Result

Opponent = Checkpoint | Literal["random"] | None
ByWay = dict[bool, Result]  # by whether the actions were sampled
MOST_ENVS = 16
RETURN_OF_WAY = {False: "greedy_return", True: "sampled_return"}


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


def summed_up(played: Played, checkpoint: Checkpoint) -> ByWay:
    """The result of each way of acting. Each also has the mean returns of both."""
    results = {stochastic: _result_of(episodes, checkpoint) for stochastic, episodes in played.items()}
    both = {RETURN_OF_WAY[stochastic]: result["mean_return"] for stochastic, result in results.items()}
    return {stochastic: result | {"stochastic": stochastic} | both for stochastic, result in results.items()}


def _result_of(played: list[Episode], checkpoint: Checkpoint) -> Result:
    """An `info/KEY` is the mean over those whose last info had that key."""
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
        if own := [episode.by_role[role] for episode in played if role in episode.by_role]:
            result[f"policy/{name}/mean_return"] = fmean(own)
    return result


def for_acting(config: Config) -> Config:
    """The settings for playing, in which envs need not make a central critic's global state."""
    return config.replace(critic="separate", lockstep=False)


@failures_of("playing")
def evaluate(
    checkpoint: Checkpoint,
    episodes: int,
    stochastic: bool = False,
    seed: int = 0,
    watch: Watch | None = None,
    maker: EnvMaker | None = None,
    most_envs: int | None = None,
    opponent: Opponent = None,
) -> list[Episode]:
    """Plays that many episodes. Against an opponent, the sides take turns."""
    with _playing(checkpoint, episodes, seed, watch, maker, most_envs, opponent) as play:
        return play(stochastic)


@failures_of("playing")
def evaluate_both_ways(
    checkpoint: Checkpoint, episodes: int, seed: int, watch: Watch | None = None, opponent: Opponent = None
) -> Played:
    """Plays that many episodes greedily. A policy that samples also plays that many by sampling."""
    with _playing(checkpoint, episodes, seed, watch, None, None, opponent) as play:
        return play_each_way(play, [False, True] if samples(trained_policy(checkpoint)) else [False])


@contextmanager
def _playing(
    checkpoint: Checkpoint,
    episodes: int,
    seed: int,
    watch: Watch | None,
    maker: EnvMaker | None,
    most_envs: int | None,
    opponent: Opponent,
) -> Iterator[Callable[[bool], list[Episode]]]:
    """Gives a function that plays from the seed, greedily or not. A simulator is built only once."""
    checkpoint = checkpoint.of_member()
    config = for_acting(checkpoint.config).replace(seed=seed)
    maker = replace(maker or EnvMaker.of(config), agent_order=tuple(checkpoint.policy_map.agents))

    def play_on(envs: EnvBatch, stochastic: bool) -> list[Episode]:
        players = [checkpoint, *([_fitted_opponent(opponent, config.env, envs)] if opponent else [])]
        if isinstance(envs, SimulatorEnvs):
            envs.first_seed = seed % 2**30
            # Its own curriculum stands where the whole run takes it, and so is the same for every checkpoint.
            columns = config.num_envs * len(envs.policy_map.role_of_agent)
            set_step_counter(envs.instances[0], config.total_steps // columns)
        row = envs.start()
        teams = [team_of(who, envs, row, stochastic, seed + number) for number, who in enumerate(players)]
        return list(play_episodes(envs, row, teams, episodes, watch))

    if (maker.family.steps_tensors or (config.simulator and maker.may_step_tensors)) and (
        simulator := _on_simulator(checkpoint, config, maker, min(episodes, most_envs or config.num_envs))
    ):
        with closing(simulator):
            yield partial(play_on, simulator)
        return
    source = fitted_source(checkpoint, EnvSource.probe(config, maker))

    def play_on_new_envs(stochastic: bool) -> list[Episode]:
        with closing(_new_envs(source, seed, min(episodes, most_envs or MOST_ENVS), bool(opponent))) as envs:
            return play_on(envs, stochastic)

    yield play_on_new_envs


def team_of(who: Checkpoint | str, envs: EnvBatch, row: dict[str, Any], stochastic: bool, seed: int) -> Play:
    """A checkpoint's policies, on the device of the envs' row. Any other player acts at random."""
    if not isinstance(who, Checkpoint):
        draws = np.random.default_rng(seed)
        return lambda row, due: torch.from_numpy(envs.policy_map.random_actions(row, draws))
    device = torch.as_tensor(row["episode_start"]).device
    policies = [trained_policy(who, role).to(device) for role in range(len(who.policy_map.roles))]
    # An opponent may share the same agents out among its policies in another way.
    has_same_agents = len(who.policy_map.agents) == len(envs.policy_map.agents)
    cast = who.policy_map.role_of_agent if has_same_agents else None
    rng = torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)
    return Team(envs.policy_map, policies, len(envs.observed), greedy=not stochastic, rng=rng, cast=cast).play


def fitted_source(checkpoint: Checkpoint, source: EnvSource) -> EnvSource:
    """Raises SettingsError if the checkpoint's policies cannot play that env."""
    return replace(source, policy_map=checkpoint.fitted(checkpoint.config.env, source.policy_map))


def _on_simulator(checkpoint: Checkpoint, config: Config, maker: EnvMaker, count: int) -> EnvBatch | None:
    """Builds a simulator, once. Returns None if the env turns out to give no tensors."""
    device = simulator_device(config.device)
    if device != "cpu" and torch.device(device).index >= torch.cuda.device_count():
        device = "cuda:0" if torch.cuda.is_available() else "cpu"  # it was trained on another machine
    seed_globals(config.seed)
    spec, env = open_env(maker, config, count, device)
    with ExitStack() as cleanup:
        cleanup.callback(close_quietly, env)
        if not spec.is_simulator:
            return None
        adopt_torch_state()
        source = fitted_source(checkpoint, EnvSource.of(maker, config, spec))
        cleanup.pop_all()
    return SimulatorEnvs(env, source, spec.fixed_size or count, config.seed, torch.device(device), Calls())


def _new_envs(source: EnvSource, seed: int, count: int, has_opponent: bool) -> EnvBatch:
    seed_globals(seed, gpus_too=False)
    count = source.fixed_size or count
    games = [itertools.count(env, count) for env in range(count)]

    def pair(env: int) -> Pairing:
        return Pairing(next(games[env]) % (max(source.policy_map.sides) + 1), opponent=int(has_opponent))

    return source.batch(range(count), np.random.default_rng(seed), pair=pair)


def _fitted_opponent(opponent: Checkpoint | str, name: str, envs: EnvBatch) -> Checkpoint | str:
    policy_map = envs.policy_map
    if isinstance(envs, SimulatorEnvs):
        raise SettingsError(f"--opponent is for PettingZoo envs, but {name} is a batched simulator")
    if len(policy_map.agents) < 2:
        raise SettingsError(f"--opponent needs an env with two sides, but {name} has one agent")
    if not isinstance(opponent, Checkpoint):
        return opponent
    ordered = opponent.policy_map.ordered_like(policy_map)
    if ordered.seen_by_agents != policy_map.seen_by_agents:
        raise SettingsError(f"the opponent was trained on other agents or spaces than those of {name}")
    return replace(opponent, policy_map=ordered)
