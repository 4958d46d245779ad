"""A batched simulator as a source: the learner steps it between updates, with the weights that it trains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
import torch

from axiomrl.device.collectives import summed
from axiomrl.device.cuda import generator_for
from axiomrl.device.staging import Tensors
from axiomrl.envs.adapters.episodes import Episode, Episodes, Played
from axiomrl.envs.making.state import set_step_counter
from axiomrl.models.policy import Policy
from axiomrl.models.team import Team, samples
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.sampling.playing import play_each_way, play_episodes
from axiomrl.shared.commands import CommandReader
from axiomrl.shared.counters import EpisodeReporter, EpisodeSummary
from axiomrl.shared.telemetry import READY
from axiomrl.simulator.attributes import OwnAttributes
from axiomrl.simulator.calls import Calls
from axiomrl.simulator.counters import Stagger
from axiomrl.simulator.envs import SimulatorEnvs
from axiomrl.simulator.rollouts import Rollouts
from axiomrl.sources.base import POLL_SECONDS, Batch
from axiomrl.sources.trajectories import SpareRows, as_trajectories


class SimulatorSource:
    """Builds its simulator, unless it is given the `env`. `rank` is this learner's among several.

    `steps` are those that the run has already. What goes wrong in the simulator is raised as a FaultError.
    """

    def __init__(
        self, pipeline: Pipeline, env: Any, policies: Sequence[Policy], algorithm: Any, rank: int, steps: int
    ) -> None:
        config, source = pipeline.config, pipeline.source
        self._pipeline = pipeline
        self._rank = rank
        self._stepping = pipeline.telemetry.meter("workers", rank)
        name = f"the simulator of learner {rank}" if rank else "the simulator"
        self._calls = Calls(name, self._stepping.running_env)
        count, seed = config.num_envs // config.learners, pipeline.seed(Stream.ENVS, rank)
        self._env = env = self._build(count, seed % 2**30) if env is None else env
        columns = count * source.columns_per_env
        team = Team(source.policy_map, policies, columns, algorithm=algorithm, cuda_graphs=config.cuda_graphs)
        self._envs = SimulatorEnvs(env, source, count, seed, team.device, self._calls)
        self._envs.info_keys = config.info_keys
        acting = pipeline.telemetry.meter("inference", rank)
        self._rollouts = Rollouts(self._envs, team, config.rollout, source.teamwork, self._stepping, acting)
        spare_rows = SpareRows(config.rollout)
        self._arrange = partial(as_trajectories, carry_names=list(team.memory.arrays), spare_rows=spare_rows)
        self._envs.keeper = pipeline.state_keeper(rank, count)
        self._first_count = steps // (config.num_envs * source.columns_per_env) or None  # if none was kept
        self._is_between_rollouts = False
        self._stagger = Stagger(env)
        self._own_attributes = OwnAttributes(env)
        self._commands = CommandReader(pipeline.commands)
        if pipeline.commands and config.serial:
            pipeline.commands.attend = self._take_commands
        self._reporter = EpisodeReporter(self._envs.envs)
        self._episodes: list[EpisodeSummary] = []
        self._logged: dict[str, float] = {}  # by a rollout in which no episode ended
        self._width = pipeline.plan.batch_columns // config.learners
        self._queued: Tensors = {}  # columns of rollouts, which no batch has taken yet
        self._queued_versions = np.zeros(0, np.int64)
        self._version = 0
        self._needs_reset = True

    def next_batch(self) -> Batch | None:
        """Pauses between two steps, if it has been a while. The tensors last until the next call."""
        deadline = monotonic() + POLL_SECONDS

        def should_pause() -> bool:
            self._pipeline.telemetry["workers"][self._rank, READY] = True
            return monotonic() > deadline

        while len(self._queued_versions) < self._width:
            self._is_between_rollouts = False
            self._prepare()
            if (ended := self._rollouts.collect(should_pause)) is None:
                return None
            should_pause()
            self._note_episodes(ended)
            self._queue_rollout()
            self._is_between_rollouts = True
            self.keep_state(at_once=False)
        stored = {name: values[:, : self._width] for name, values in self._queued.items()}
        self._queued = {name: values[:, self._width :] for name, values in self._queued.items()}
        versions, self._queued_versions = np.split(self._queued_versions, [self._width])
        episodes, self._episodes = self._episodes, []
        # Only an env that resets on the next step spends steps on final rows.
        made = stored["valid"][:-1].numel() if self._envs.resets_in_step else int(stored["valid"].sum())
        own_count = sum(summary.count for summary in episodes)
        # This waits for the other learners, whose simulators have time limits of their own.
        steps, count = summed(torch.tensor(made), torch.tensor(own_count))
        episodes.append(EpisodeSummary(int(count) - own_count))
        lags = self._version - versions
        metrics = {"policy_lag": float(lags.mean())} | self._logged
        return Batch(stored, self._arrange, int(steps), episodes, max_lag=int(lags.max()), metrics=metrics)

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Only notes the version, since the policies that act are those that learn."""
        self._version = version

    def keep_state(self, at_once: bool = True) -> None:
        """Notes the simulator's own state, unless it is within a rollout, which may have gone wrong."""
        if self._envs.keeper and self._is_between_rollouts:
            with self._calls.calling():
                self._envs.keep_state(at_once)

    def close(self) -> None:
        if not self._rank:  # callbacks may yet ask, about the last report
            self._commands.answer(lambda _: self._env, anyway=True)
        self._envs.close()

    def evaluate(self, policies: Sequence[Policy], should_stop: Callable[[], bool]) -> Played:
        """Plays the task's own level with a policy for each role: greedily, and by sampling if they do.

        That cuts off the training episodes under way. Returns no episodes if it is stopped.
        """
        config, source = self._pipeline.config, self._pipeline.source
        source = replace(source, policy_map=replace(source.policy_map, members=1))
        device = next(policies[0].parameters()).device
        self._is_between_rollouts = False  # so the state that its checkpoint has stays the latest
        self._needs_reset = True

        def watch(env: Any) -> bool:
            with self._stepping:  # a sign of life
                return bool(should_stop())

        def play(stochastic: bool) -> list[Episode]:
            rng = generator_for(device).manual_seed(config.seed % 2**32)
            team = Team(source.policy_map, policies, len(self._envs.observed), greedy=not stochastic, rng=rng)
            envs = SimulatorEnvs(self._env, source, len(self._envs.envs), config.seed, device, self._calls)
            return list(play_episodes(envs, envs.start(), [team.play], config.eval_episodes, watch))

        with self._own_attributes.in_force():
            played = play_each_way(play, [False, True] if samples(policies[0]) else [False])
        return played if all(len(episodes) == config.eval_episodes for episodes in played.values()) else {}

    def _build(self, count: int, seed: int) -> Any:
        maker, device = (
            self._pipeline.source.maker,
            simulator_device(self._pipeline.config.device, self._rank),
        )
        with self._calls.calling():
            maker.load()
            retry = self._pipeline.retry_policy(self._stepping.running_env)
            return retry.retrying(partial(maker.simulator, count, seed, device))

    def _prepare(self) -> None:
        """Does what is due between two rollouts."""
        if self._rollouts.is_under_way and not self._needs_reset:
            return
        self._take_commands()
        self._reporter.attribute = self._commands.applied
        if self._needs_reset:
            self._needs_reset = False
            self._reporter.restart(self._commands.applied)
            with self._calls.calling():
                count = self._envs.restore_state(self._env)
            self._rollouts.restart()
            # Only now, since some curricula take a reset at a later count for a finished episode.
            set_step_counter(self._env, self._first_count if count is None else count)
            if self._pipeline.config.stagger:
                self._stagger.note_reset()
        with self._calls.calling():
            if (moved := self._stagger.apply()) is not None:
                self._envs.book.leave_out(moved)

    def _take_commands(self) -> None:
        with self._calls.calling():
            self._own_attributes.note(fresh := self._commands.fresh_attributes())
            self._envs.set_attributes(fresh)
            if not self._rank:
                self._commands.answer(lambda _: self._env)

    def _note_episodes(self, ended: Episodes) -> None:
        self._episodes.append(summary := self._reporter.summary(ended))
        self._logged = {
            f"info/{name}": value
            for names, values in (() if summary.count else self._envs.logged)
            for name, value in zip(names, values.tolist(), strict=True)
            if np.isfinite(value)
        }
        if self._stagger.is_due:
            terminated = self._rollouts.rows["terminated"][1:, :: self._pipeline.source.columns_per_env]
            self._stagger.note_time_outs(ended.length[~terminated.cpu().numpy()[ended.step, ended.env]])

    def _queue_rollout(self) -> None:
        """A batch is usually one rollout, which then is not copied."""
        final = self._rollouts.rows["final"]
        columns = final.shape[1]
        fresh = self._rollouts.rows | {
            "valid": torch.nn.functional.pad(~final[:-1], (0, 0, 0, 1)),
            "version": torch.full_like(final, self._version, dtype=torch.int64),
            "column": torch.arange(columns, device=final.device)[None],
        }
        if columns != self._width:
            earlier = self._queued or {name: values[:, :0] for name, values in fresh.items()}
            fresh = {name: torch.cat([earlier[name], values], 1) for name, values in fresh.items()}
        self._queued = fresh
        self._queued_versions = np.append(self._queued_versions, np.full(columns, self._version))


def simulator_device(device: str, rank: int = 0) -> str:
    """The device of that learner, with the number that simulators want to see."""
    return f"cuda:{rank}" if device == "cuda" else device
