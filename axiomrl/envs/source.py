"""Makes batches of the env that the settings name."""

import logging
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from axiomrl.config.imports import import_object
from axiomrl.config.settings import Config, EnvSettings
from axiomrl.envs.agents import AgentEnvs, Pair
from axiomrl.envs.batch import EnvBatch, close_quietly
from axiomrl.envs.families import EnvFamily, find_family
from axiomrl.envs.games import game_of, has_agents
from axiomrl.envs.layout import Layout
from axiomrl.envs.looped import LoopedEnvs
from axiomrl.envs.observations import text_parts
from axiomrl.envs.policy_map import PolicyMap
from axiomrl.envs.same_step import SameStepVectorEnvs
from axiomrl.envs.vector import VectorEnvs, autoreset_mode
from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

Call = Callable[[Callable[[], Any]], Any]


@dataclass(frozen=True)
class EnvMaker:
    """Makes wrapped envs: single ones, or vector envs if `native`."""

    family: EnvFamily
    wrappers: tuple[str, ...]
    native: bool

    @classmethod
    def of(cls, settings: EnvSettings, workers: int = 1, draws: bool = False) -> "EnvMaker":
        family = find_family(settings.env, dict(settings.env_kwargs))
        if draws:
            family.draw()
        maker = cls(family, settings.wrappers, native=False)
        maker.load()
        if settings.vectorize == "native" and not family.can_vectorize():
            raise SettingsError(
                f"{settings.env} has no vector implementation of its own; use --vectorize loop"
            )
        if settings.vectorize == "loop" and not family.can_loop():
            raise SettingsError(f"{settings.env} is a vector env; use --vectorize native")
        if settings.vectorize == "auto":
            # Wrappers are taken to be for single envs, where there are any.
            pays = settings.num_envs >= workers * family.fewest_native_envs and not maker.wrappers
            return replace(maker, native=not family.can_loop() or (family.can_vectorize() and pays))
        return replace(maker, native=settings.vectorize == "native")

    def load(self) -> None:
        """Imports the env's and the wrappers' modules."""
        self.family.load()
        for wrapper in self.wrappers:
            import_object(wrapper)

    def single(self) -> gym.Env:
        env = self.family.make()
        if isinstance(env, VectorEnv):
            env.close()
            raise SettingsError(
                f"{self.family.name} makes a vector env. Give it a num_envs parameter, so that each worker "
                "can make its share."
            )
        return self.family.finish(self._wrap(env))

    def vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        return self._wrap(self.family.make_vector(count, seed, threads))

    def _wrap(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            env = import_object(wrapper)(env)
        return env


@dataclass(frozen=True)
class EnvSource:
    maker: EnvMaker
    policy_map: PolicyMap
    vector_adapter: type[VectorEnvs] | None = None
    has_state: bool = False  # whether a central critic sees the env's state(), or all observations

    @classmethod
    def probe(cls, config: Config, workers: int = 1, call: Call = operator.call) -> "EnvSource":
        """Makes one env to learn its spaces, wherever `call` runs the function that it is given."""
        return cls.of(EnvMaker.of(config, workers), config, call)

    @classmethod
    def of(cls, maker: EnvMaker, config: Config, call: Call = operator.call) -> "EnvSource":
        policy_map, *rest = call(partial(_inspect, maker, config.policies, config.critic == "central"))
        return cls(maker, replace(policy_map, members=config.population), *rest)

    @property
    def columns_per_env(self) -> int:
        return len(self.policy_map.agents) or (self.vector_adapter or LoopedEnvs).columns_per_env

    def batch(
        self,
        envs: range,
        seeds: np.random.Generator,
        threads: int = 1,
        stagger: bool = False,
        running: memoryview | None = None,
        pair: Pair | None = None,
    ) -> EnvBatch:
        if self.policy_map.agents:
            return AgentEnvs(self.maker.single, self.policy_map, self.has_state, envs, seeds, pair, running)
        layout = self.policy_map.layouts[0]
        if self.vector_adapter is None:
            return LoopedEnvs(self.maker.single, layout, envs, seeds, stagger, running)
        return self.vector_adapter(
            lambda seed: self.maker.vector(len(envs), seed, threads), layout, envs, seeds, running
        )


def _inspect(
    maker: EnvMaker, policies: Mapping[str, Any], central_critic: bool
) -> tuple[PolicyMap, type[VectorEnvs] | None, bool]:
    name = maker.family.name
    maker.load()
    try:
        env: Any = maker.vector(1, seed=0, threads=1) if maker.native else maker.single()
    except TypeError as error:
        if "keyword argument" in str(error) or "required positional argument" in str(error):
            raise SettingsError(f"cannot make {name}: {error}\nCheck --env-kwargs.") from error
        raise
    try:
        if has_agents(env):
            layouts, has_state = game_of(env).layouts(central_critic)
            return PolicyMap.of(layouts, policies), None, has_state
        layout, adapter = _inspect_gymnasium(env, maker)
        return PolicyMap.single(layout), adapter, False
    finally:
        close_quietly(env)


def _inspect_gymnasium(env: Any, maker: EnvMaker) -> tuple[Layout, type[VectorEnvs] | None]:
    name = maker.family.name
    observations, actions = spaces_of(env, maker.native)
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)):
        raise SettingsError(f"{name}'s reset() must return (observation, info), as Gymnasium's does")
    layout = Layout.of(observations, actions, first[1])
    if skipped := text_parts(observations):
        log.info("Skipping text in the observation: %s.", ", ".join(skipped))
    if not maker.native:
        return layout, None
    if (mode := autoreset_mode(env)) is None:
        log.warning(
            '%s declares no metadata["autoreset_mode"], so it is taken to reset on the next step.', name
        )
    return layout, VectorEnvs if mode in (None, AutoresetMode.NEXT_STEP) else SameStepVectorEnvs


def spaces_of(env: Any, native: bool) -> tuple[gym.Space, gym.Space]:
    """The observation and action space of one env."""
    names = [f"{'single_' if native else ''}{kind}_space" for kind in ("observation", "action")]
    for name in names:
        if not isinstance(getattr(env, name, None), gym.Space):
            raise SettingsError(
                f"--env must make a Gymnasium or PettingZoo env, but {type(env).__name__} has no "
                f"Gymnasium {name}"
            )
    return getattr(env, names[0]), getattr(env, names[1])
