"""Plays whole episodes with a run's policies, among themselves or against an opponent."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean, pstdev
from typing import Any, Literal

import numpy as np
import torch

from axiomrl.config.settings import Config
from axiomrl.config.tasks import named_envs, task_configs, task_number
from axiomrl.device.cuda import generator_for
from axiomrl.envs.adapters.agents import Pairing
from axiomrl.envs.adapters.batch import EnvBatch, close_quietly
from axiomrl.envs.adapters.episodes import Episode, Played
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.making.spec import open_env
from axiomrl.envs.making.state import set_step_counter
from axiomrl.errors import SettingsError, failures_of
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.models.prototypes import keeping_prototypes
from axiomrl.models.team import Team, samples
from axiomrl.sampling.global_random import seed_globals
from axiomrl.sampling.playing import Play, Watch, play_each_way, play_episodes
from axiomrl.shared.task_scores import (
    mean_over_tasks,
    task_returns,
    with_cost_verdict,
    with_task_names,
)
from axiomrl.simulator.calls import Calls, adopt_torch_state
from axiomrl.simulator.envs import SimulatorEnvs
from axiomrl.sources.simulator import simulator_device
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.evaluations import Result

Opponent = Checkpoint | Literal["random"] | None
ByWay = dict[bool, Result]  # by whether the actions were sampled
MOST_ENVS = 16
RETURN_OF_WAY = {False: "greedy_return", True: "sampled_return"}


def on_evaluation_env(config: Config, task: str = "") -> Config:
    """The settings for playing that `task`, or by default every task. Another env takes the tasks' place.

    Wrappers are made for one kind of env, so only without them is the kind chosen afresh.
    """
    tasks = named_envs(config, "tasks")
    if task:
        task_number(tasks, task)
        tasks = {task: tasks[task]}
    elif config.eval_env:
        tasks = {}
    changes = config.eval_env_kwargs | ({"env": config.eval_env} if config.eval_env else {})
    return config.replace(
        env=config.eval_env or config.env,
        env_kwargs=config.env_kwargs | config.eval_env_kwargs,
        tasks={name: kwargs | changes for name, kwargs in tasks.items()},
        vectorize=config.vectorize if config.wrappers or not config.eval_env else "auto",
    )


def played_envs(config: Config) -> list[Config]:
    """The settings of each task, or else those of the one env."""
    if config.observe_task and not config.tasks:
        raise SettingsError(
            "this network is told its task, so name one for any other env: with --task, or with "
            '"task" in an entry of --eval-envs'
        )
    return list(task_configs(config).values()) or [config]


def only_env(config: Config) -> Config:
    """The settings of the one env that there is to play."""
    if len(config.tasks) > 1:
        raise SettingsError(
            f"this run has several tasks; choose one of {', '.join(config.tasks)} with --task"
        )
    return played_envs(config)[0]


def evaluation_envs(config: Config) -> dict[str, Config]:
    """The settings of each env that a run is evaluated on, by name. The main env's name is ""."""
    found = {"": on_evaluation_env(config)}
    reserved = ["info", "policy", *["task"] * bool(config.tasks)]
    for name, kwargs in named_envs(config, "eval_envs", reserved).items():
        is_of_task = isinstance(kwargs.get("task"), str) and kwargs["task"] in config.tasks
        task = kwargs.pop("task") if is_of_task else ""
        changes = {"eval_env": kwargs.pop("env", None), "eval_env_kwargs": kwargs}
        found[name] = on_evaluation_env(config.replace(**changes, tasks=config.tasks if task else {}), task)
    return found


def summed_up(played: Played, checkpoint: Checkpoint) -> ByWay:
    """The result of each way of acting. Each also has the mean returns of both."""
    config = checkpoint.config
    results = {
        stochastic: with_cost_verdict(_result_of(episodes, checkpoint), config.cost_key, config.cost_limit)
        for stochastic, episodes in played.items()
    }
    both = {}
    for stochastic, result in results.items():
        way = RETURN_OF_WAY[stochastic]
        both[way] = result["mean_return"]
        both |= {f"task/{task}/{way}": mean for task, mean in task_returns(result, "mean_return").items()}
    return {stochastic: result | {"stochastic": stochastic} | both for stochastic, result in results.items()}


def _result_of(played: list[Episode], checkpoint: Checkpoint) -> Result:
    """With tasks, each has its own numbers, and each mean is the mean of theirs."""
    counters = checkpoint.counters
    result = _numbers_of(played, checkpoint) | {"steps": counters.steps, "seconds": counters.seconds}
    episodes_of = defaultdict(list)
    for episode in played:
        episodes_of[episode.task].append(episode)
    by_task = {task: _numbers_of(episodes, checkpoint) for task, episodes in episodes_of.items() if task}
    pooled = {key: result[key] for key in ("std_return", "episodes")}
    return result | mean_over_tasks(by_task) | pooled | with_task_names(by_task)


def _numbers_of(played: list[Episode], checkpoint: Checkpoint) -> Result:
    """An `info/KEY` is the mean over those whose last info had that key."""
    returns = [episode.episode_return for episode in played]
    result = {
        "mean_return": fmean(returns),
        "std_return": pstdev(returns),
        "episodes": len(played),
        "mean_length": fmean(episode.length for episode in played),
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
@keeping_prototypes()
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
    """Plays that many episodes, of each task if there are any. Against an opponent, the sides take turns."""
    with _playing_each_task(checkpoint, episodes, seed, watch, maker, most_envs, opponent) as play:
        return play(stochastic)


@failures_of("playing")
@keeping_prototypes()
def evaluate_both_ways(
    checkpoint: Checkpoint, episodes: int, seed: int, watch: Watch | None = None, opponent: Opponent = None
) -> Played:
    """Plays that many episodes greedily. A policy that samples also plays that many by sampling."""
    with _playing_each_task(checkpoint, episodes, seed, watch, None, None, opponent) as play:
        return play_each_way(play, [False, True] if samples(trained_policy(checkpoint)) else [False])


@contextmanager
def _playing_each_task(checkpoint: Checkpoint, *how: Any) -> Iterator[Callable[[bool], list[Episode]]]:
    """Does `_playing` for one task after another."""
    with ExitStack() as cleanup:
        plays = [
            cleanup.enter_context(_playing(replace(checkpoint, config=config), *how))
            for config in played_envs(checkpoint.config)
        ]
        yield lambda stochastic: [episode for play in plays for episode in play(stochastic)]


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

    def play_on(envs: EnvBatch, stochastic: bool, has_fixed_size: bool = False) -> list[Episode]:
        players = [checkpoint, *([_fitted_opponent(opponent, config.env, envs)] if opponent else [])]
        if isinstance(envs, SimulatorEnvs):
            envs.first_seed = seed % 2**30
            # Its own curriculum stands where the whole run takes it, and so is the same for every checkpoint.
            columns = config.num_envs * len(envs.policy_map.role_of_agent)
            set_step_counter(envs.instances[0], config.total_steps // columns)
        row = envs.start()
        task = min(config.tasks, default="")
        teams = [team_of(who, envs, row, stochastic, seed + place, task) for place, who in enumerate(players)]
        if has_fixed_size and not most_envs:
            return _play_on_every_env(envs, row, teams, episodes, watch)
        played = play_episodes(envs, row, teams, episodes, watch)
        return [episode._replace(task=task or episode.task) for episode in played]

    if (maker.family.steps_tensors or (config.simulator and maker.may_step_tensors)) and (
        simulator := _on_simulator(checkpoint, config, maker, min(episodes, most_envs or config.num_envs))
    ):
        with closing(simulator):
            yield partial(play_on, simulator)
        return
    source = fitted_source(checkpoint, EnvSource.probe(config, maker))

    def play_on_new_envs(stochastic: bool) -> list[Episode]:
        with closing(_new_envs(source, seed, min(episodes, most_envs or MOST_ENVS), bool(opponent))) as envs:
            return play_on(envs, stochastic, bool(source.fixed_size))

    yield play_on_new_envs


def _play_on_every_env(
    envs: EnvBatch, row: dict[str, Any], teams: list[Play], episodes: int, watch: Watch | None
) -> list[Episode]:
    """All envs play equally many episodes, so no task is missed. With no tasks, the surplus is dropped."""
    count = len(envs.envs)
    played = list(play_episodes(envs, row, teams, count * math.ceil(episodes / count), watch))
    if any(episode.task for episode in played):
        return played
    numbers = [itertools.count(env, count) for env in range(count)]
    return [episode for episode in played if next(numbers[episode.env]) < episodes]


def team_of(
    who: Checkpoint | str, envs: EnvBatch, row: dict[str, Any], stochastic: bool, seed: int, task: str = ""
) -> Play:
    """A checkpoint's policies, on the device of the envs' row. Any other player acts at random."""
    if not isinstance(who, Checkpoint):
        draws = np.random.default_rng(seed)
        return lambda row, due: torch.from_numpy(envs.policy_map.random_actions(row, draws))
    device = torch.as_tensor(row["episode_start"]).device
    policies = [trained_policy(who, role).to(device) for role in range(len(who.policy_map.roles))]
    # An opponent may share the same agents out among its policies in another way.
    has_same_agents = len(who.policy_map.agents) == len(envs.policy_map.agents)
    cast = who.policy_map.role_of_agent if has_same_agents else None
    rng = generator_for(device).manual_seed(seed)
    number = task_number(who.policy_map.layouts[0].tasks, task) if who.config.observe_task else 0
    columns = len(envs.observed)
    return Team(
        envs.policy_map, policies, columns, greedy=not stochastic, rng=rng, cast=cast, task=number
    ).play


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
