"""Makes the env that the settings name, with its wrappers."""

import os
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from axiomrl.config.imports import import_object
from axiomrl.config.settings import EnvSettings
from axiomrl.envs.families import EnvFamily, find_family
from axiomrl.errors import SettingsError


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
        # Otherwise JAX takes most of a GPU as it starts, and leaves the learner none.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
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

    def simulator(self, count: int, seed: int, device: str) -> VectorEnv:
        """A vector env that is told the learner's device."""
        family = copy(self.family)
        family.device = device
        return self._wrap(family.make_vector(count, seed, 1))

    @property
    def may_step_tensors(self) -> bool:
        """Whether what it makes could be a batched simulator."""
        return self.native and self.family.steps_tensors is not False

    def _wrap(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            env = import_object(wrapper)(env)
        return env
