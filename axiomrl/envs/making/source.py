"""Makes batches of the env that the settings name."""

import operator
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.agents import ALONE, AgentEnvs, Pair, Teamwork
from axiomrl.envs.adapters.batch import EnvBatch, Outcome
from axiomrl.envs.adapters.history import HistoryEnvs
from axiomrl.envs.adapters.same_step import ManualResetVectorEnvs, SameStepVectorEnvs
from axiomrl.envs.adapters.single import LoopedEnvs
from axiomrl.envs.adapters.vector import VectorEnvs
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.spec import EnvSpec, inspect_one
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError

Call = Callable[[Callable[[], Any]], Any]
ADAPTERS = {
    AutoresetMode.NEXT_STEP: VectorEnvs,
    AutoresetMode.SAME_STEP: SameStepVectorEnvs,
    AutoresetMode.DISABLED: ManualResetVectorEnvs,
}


class Pace(NamedTuple):
    """The seconds of one step."""

    computing: float
    waiting: float


@dataclass(frozen=True)
class EnvSource:
    """An env whose spaces are known. `is_simulator` says that the learner steps it, and not workers."""

    maker: EnvMaker
    policy_map: PolicyMap
    autoreset: AutoresetMode | None = None
    has_state: bool = False
    is_simulator: bool = False
    starts_threads: bool = False
    has_goals: bool = False
    critic_groups: tuple[str, ...] = ()
    pace: Pace | None = None  # if it was timed
    teamwork: Teamwork = ALONE

    @classmethod
    def probe(cls, config: Config, workers: int = 1, call: Call = operator.call) -> "EnvSource":
        """Makes one env to learn its spaces, wherever `call` runs the function that it is given."""
        return cls.of(EnvMaker.of(config, workers), config, call)

    @classmethod
    def of(cls, maker: EnvMaker, config: Config, call: Call = operator.call) -> "EnvSource":
        """As `probe`, for a maker of the caller's."""
        traits = call(partial(inspect_one, maker, config))
        if traits.autoreset and traits.policy_map.agents:
            raise SettingsError(
                f"{config.env} is a batch of envs with many agents, which workers cannot step"
            )
        return cls.with_traits(maker, config, traits._replace(steps_tensors=False))

    @classmethod
    def with_traits(cls, maker: EnvMaker, config: Config, traits: EnvSpec) -> "EnvSource":
        """One that steps tensors is taken as a simulator."""
        return cls(
            maker,
            replace(traits.policy_map, members=config.population),
            *traits[1:],
            teamwork=Teamwork(config.team_reward, config.self_play, config.lockstep),
        )

    @property
    def mostly_waits(self) -> bool:
        """Whether its steps were found to sleep for longer than they compute."""
        return self.pace is not None and self.pace.waiting > self.pace.computing

    @property
    def columns_per_env(self) -> int:
        """Of a batch."""
        if self.autoreset and not self.is_simulator:
            return ADAPTERS[self.autoreset].columns_per_env
        return len(self.policy_map.agents) or 1

    def batch(
        self,
        envs: range,
        seeds: np.random.Generator,
        threads: int = 1,
        stagger: bool = False,
        running: memoryview | None = None,
        pair: Pair | None = None,
        make: Callable[[], Any] | None = None,
    ) -> EnvBatch:
        """Those envs of the run, as a worker steps them. `make` gives envs in the maker's place."""
        single, policy_map = make or self.maker.single, self.policy_map.stacked(1)
        batch: EnvBatch
        if policy_map.agents:
            batch = AgentEnvs(single, policy_map, self.has_state, envs, seeds, pair, running, self.teamwork)
        elif self.autoreset is None:
            batch = LoopedEnvs(single, policy_map.layouts[0], envs, seeds, stagger, running)
        else:
            batch = ADAPTERS[self.autoreset](
                lambda seed: make() if make else self.maker.vector(len(envs), seed, threads),
                policy_map.layouts[0],
                envs,
                seeds,
                running,
            )
        batch.summed = self.maker.summed
        return HistoryEnvs(batch, self.policy_map) if self.policy_map.history > 1 else batch

    def random_steps(
        self,
        make: Callable[[], Any] | None = None,
        count: int = 1,
        around_step: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> Generator[tuple[Outcome, Arrays], None, None]:
        """What `count` envs give for random legal actions, from fixed seeds. Closing it closes them."""
        policy_map, rng = self.policy_map, np.random.default_rng(0)
        with closing(self.batch(range(count), np.random.default_rng(0), make=make)) as envs:
            columns = len(envs.observed)
            rows, roles = policy_map.empty_rows(columns), np.resize(policy_map.policy_of_column, columns)
            actions = np.zeros((columns, policy_map.action_size), np.float32)
            envs.reset(rows)
            while True:
                for role, layout in enumerate(policy_map.layouts):
                    drawn = layout.random_actions(policy_map.view(role, rows), columns, rng)
                    actions[roles == role, : layout.actions.size] = drawn[roles == role]
                with around_step():
                    outcome = envs.step(actions, rows)
                yield outcome, rows
