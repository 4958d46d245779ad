"""A batched simulator as a source: the learner steps it between updates, with the weights that it trains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
import torch

from axiomrl.device.collectives import summed
from axiomrl.envs.adapters.batch import Episode, close_quietly
from axiomrl.envs.making.attributes import set_attributes
from axiomrl.models.policy import Policy
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.commands import CommandReader
from axiomrl.shared.counters import EpisodeSummary
from axiomrl.shared.telemetry import READY
from axiomrl.simulator.acting import Acting
from axiomrl.simulator.calls import Calls
from axiomrl.simulator.episodes import Totals, summarize, tallies_of
from axiomrl.simulator.playing import ROLLOUT, play_episodes
from axiomrl.simulator.rollouts import Meters, Rollouts
from axiomrl.simulator.stagger import Stagger
from axiomrl.simulator.step_counter import StepCounter
from axiomrl.simulator.trajectories import Trajectories
from axiomrl.sources.base import POLL_SECONDS, Batch


class SimulatorSource:
    """Builds its simulator, unless it is given the `env`. `rank` is this learner's among several.

    `steps` are those that the run has already. What goes wrong in the simulator is raised as a FaultError.
    """

    def __init__(
        self, pipeline: Pipeline, env: Any, policies: Sequence[Policy], algorithm: Any, rank: int, steps: int
    ) -> None:
        config, source, telemetry = pipeline.config, pipeline.source, pipeline.telemetry
        self._pipeline, self._rank = pipeline, rank
        stepping = telemetry.meter("workers", rank)
        self._meters = Meters(stepping, telemetry.meter("inference", rank))
        self._calls = Calls(
            f"the simulator of learner {rank}" if rank else "the simulator", stepping.running_env
        )
        self._seeds = np.random.default_rng(pipeline.seed(Stream.ENVS, rank))
        self._envs = config.num_envs // config.learners
        self._env = self._build(stepping.running_env) if env is None else env

        columns = self._envs * source.columns_per_env
        acting = Acting(source.policy_map, policies, columns, config.cuda_graphs, algorithm)
        self._rollouts = self._rollouts_of(acting, config.rollout)
        self._trajectories = Trajectories(
            self._rollouts, pipeline.plan.batch_columns // config.learners, config.team_reward
        )
        self._step_counter = StepCounter(self._env, steps // (config.num_envs * source.columns_per_env))
        self._stagger, self._commands = Stagger(self._env), CommandReader(pipeline.commands)
        if pipeline.commands and config.serial:
            pipeline.commands.attend = self._take_commands
        # For each env, the number of the newest attribute as its episode began.
        self._began = torch.zeros(self._envs, dtype=torch.int64, device=acting.device)
        self._episodes: list[EpisodeSummary] = []
        self._version, self._needs_reset = 0, True

    def next_batch(self) -> Batch | None:
        """Pauses between two steps, if it has been a while. The tensors last until the next call."""
        deadline = monotonic() + POLL_SECONDS

        def should_pause() -> bool:
            self._pipeline.telemetry["workers"][self._rank, READY] = True
            return monotonic() > deadline

        while not self._trajectories.ready:
            self._prepare()
            if (totals := self._rollouts.collect(should_pause)) is None:
                return None
            should_pause()
            self._take(totals)
        tensors, versions, own_steps = self._trajectories.take()
        episodes, self._episodes = self._episodes, []
        # This waits for the other learners, whose simulators have time limits of their own.
        steps, ended = summed(torch.tensor(own_steps), torch.tensor(sum(each.count for each in episodes)))
        episodes.append(EpisodeSummary(int(ended) - sum(each.count for each in episodes)))  # the others'
        lags = self._version - versions
        return Batch(
            tensors, int(steps), episodes, max_lag=int(lags.max()), metrics={"policy_lag": float(lags.mean())}
        )

    def publish(self, version: int, weights: Callable[[], np.ndarray]) -> None:
        """Only notes the version, since the policies that act are those that learn."""
        self._version = version

    def close(self) -> None:
        """Closes the simulator."""
        if not self._rank:  # callbacks may yet ask, about the last report
            self._commands.answer(self._env, anyway=True)
        close_quietly(self._env)

    def evaluate(self, policies: Sequence[Policy], should_stop: Callable[[], bool]) -> list[Episode]:
        """Plays greedily with a policy for each role. The training episodes under way are cut off."""
        config, source = self._pipeline.config, self._pipeline.source
        policy_map = replace(source.policy_map, members=1)
        acting = Acting(policy_map, policies, self._envs * source.columns_per_env, greedy=True)
        self._step_counter.hold()
        self._needs_reset, roles = True, list(policy_map.agents.values()) or [0]
        rollouts = self._rollouts_of(acting, ROLLOUT)
        return play_episodes(rollouts, roles, config.eval_episodes, config.seed % 2**30, should_stop)

    def _build(self, running: memoryview) -> Any:
        config, maker = self._pipeline.config, self._pipeline.source.maker
        with self._calls.calling():
            maker.load()
            build = partial(
                maker.simulator, self._envs, self._next_seed(), simulator_device(config.device, self._rank)
            )
            return self._pipeline.patience(running).retrying(build)

    def _rollouts_of(self, acting: Acting, steps: int) -> Rollouts:
        source = self._pipeline.source
        assert source.autoreset
        return Rollouts(
            self._env, source.autoreset, acting, steps, self._calls, self._meters, source.maker.summed
        )

    def _prepare(self) -> None:
        """What is done to the simulator between two rollouts."""
        if self._rollouts.is_under_way and not self._needs_reset:
            return
        self._take_commands()
        self._rollout_began = self._commands.applied
        if self._needs_reset:
            self._began.fill_(self._rollout_began)
            self._needs_reset = False
            self._rollouts.reset(self._next_seed())
            self._step_counter.restore()
            if self._pipeline.config.stagger:
                self._stagger.note_reset()
        with self._calls.calling():
            if (moved := self._stagger.apply()) is not None:
                self._rollouts.episodes.cut(moved)

    def _take_commands(self) -> None:
        with self._calls.calling():
            set_attributes(self._env, self._commands.fresh_attributes())
            if not self._rank:
                self._commands.answer(self._env)

    def _take(self, totals: Totals) -> None:
        rollouts = self._rollouts
        self._episodes.append(summarize(totals, rollouts.infos, self._pipeline.source.policy_map))
        if self._commands.commands.follows_updates:
            self._episodes[-1].tallies = tallies_of(totals, rollouts.infos, self._began, self._rollout_began)
        if self._stagger.is_due:
            self._stagger.note_lengths(totals.lengths * (totals.whole & ~rollouts.terminated[1:]))
        self._trajectories.add(totals.lengths, self._version)

    def _next_seed(self) -> int:
        return int(self._seeds.integers(2**30))


def simulator_device(device: str, rank: int = 0) -> str:
    """That learner's, with the number that simulators want to see."""
    return f"cuda:{rank}" if device == "cuda" else device
