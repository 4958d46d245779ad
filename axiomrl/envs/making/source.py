"""Makes batches of the env that the settings name."""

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
from axiomrl.envs.adapters.tasks import AgentTaskEnvs, LoopedTaskEnvs, Task
from axiomrl.envs.adapters.vector import VectorEnvs
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.spec import EnvSpec, inspect_one
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.errors import SettingsError


class Pace(NamedTuple):
    """The seconds of one step."""

    computing: float
    waiting: float


@dataclass(frozen=True, kw_only=True)
class EnvSource(EnvSpec):
    """An env whose spec is known, and which can be made again."""

    maker: EnvMaker
    teamwork: Teamwork
    pace: Pace | None = None  # if it was timed
    tasks: tuple[Task, ...] = ()  # if there are any, `maker` is that of the first

    @classmethod
    def of(cls, maker: EnvMaker, config: Config, spec: EnvSpec) -> "EnvSource":
        """Joins a maker to the spec of its env."""
        teamwork = Teamwork(config.team_reward, config.self_play, config.lockstep)
        spec = replace(spec, policy_map=replace(spec.policy_map, members=config.population))
        # A function with no `num_envs` may have turned out to make a vector env.
        maker = replace(maker, native=True) if spec.autoreset else maker
        return cls(**vars(spec), maker=maker, teamwork=teamwork)

    @classmethod
    def probe(cls, config: Config, maker: EnvMaker | None = None, spec: EnvSpec | None = None) -> "EnvSource":
        """The source of envs that workers step, even if they give tensors. With no `spec`, it makes one."""
        maker = maker or EnvMaker.of(config)
        spec = spec or inspect_one(maker, config)
        if spec.autoreset and spec.policy_map.agents:
            raise SettingsError(
                f"{config.env} is a batch of envs with many agents, which workers cannot step"
            )
        return cls.of(maker, config, replace(spec, is_simulator=False))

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
        info_keys: tuple[str, ...] = (),
    ) -> EnvBatch:
        """Builds a batch of those envs, as a worker steps them. `make` gives envs in the maker's place."""
        single = make or self.maker.single
        common = (self.policy_map, envs, seeds)

        def vector(seed: int) -> Any:
            return make() if make else self.maker.vector(len(envs), seed, threads)

        batch: EnvBatch
        if self.policy_map.agents:
            agent_envs = partial(AgentTaskEnvs, self.tasks) if self.tasks else AgentEnvs
            batch = agent_envs(single, self.has_state, self.teamwork, pair, *common)
        elif self.autoreset:
            batch = VectorEnvs(vector, self.autoreset, *common)
        else:
            looped_envs = partial(LoopedTaskEnvs, self.tasks) if self.tasks else LoopedEnvs
            batch = looped_envs(single, stagger, *common)
        batch.summed = self.maker.summed
        batch.info_keys = info_keys
        batch.finite_horizon = self.finite_horizon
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
