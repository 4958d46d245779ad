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
from axiomrl.envs.adapters.agents import AgentEnvs, Pair, Teamwork
from axiomrl.envs.adapters.batch import EnvBatch, Outcome
from axiomrl.envs.adapters.single import LoopedEnvs
from axiomrl.envs.adapters.vector import VectorEnvs
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.spec import EnvSpec, inspect_one
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError

Call = Callable[[Callable[[], Any]], Any]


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
    teamwork: Teamwork = Teamwork()  # noqa: RUF009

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
        return len(self.policy_map.role_of_agent)

    @property
    def resets_in_step(self) -> bool:
        """Whether one step can give both an episode's final observation and the next one's first."""
        return self.autoreset not in (None, AutoresetMode.NEXT_STEP)

    def batch(
        self,
        envs: range,
        seeds: np.random.Generator,
        threads: int = 1,
        stagger: bool = False,
        pair: Pair | None = None,
        make: Callable[[], Any] | None = None,
    ) -> EnvBatch:
        """Those envs of the run, as a worker steps them. `make` gives envs in the maker's place."""
        single, common = make or self.maker.single, (self.policy_map, envs, seeds)

        def vector(seed: int) -> Any:
            return make() if make else self.maker.vector(len(envs), seed, threads)

        batch: EnvBatch
        if self.policy_map.agents:
            batch = AgentEnvs(single, self.has_state, self.teamwork, pair, *common)
        elif self.autoreset:
            batch = VectorEnvs(vector, self.autoreset, *common)
        else:
            batch = LoopedEnvs(single, stagger, *common)
        batch.summed = self.maker.summed
        return batch

    def random_steps(
        self,
        make: Callable[[], Any] | None = None,
        count: int = 1,
        around_step: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> Generator[tuple[Outcome, Arrays], None, None]:
        """What `count` envs give for random legal actions, from fixed seeds. Closing it closes them."""
        rng = np.random.default_rng(0)
        with closing(self.batch(range(count), np.random.default_rng(0), make=make)) as envs:
            row = envs.start()
            while True:
                actions = envs.policy_map.random_actions(row, rng)
                with around_step():
                    outcome = envs.step(actions, row)
                yield outcome, row
