"""Makes the env that the settings name, with its wrappers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from ctypes.util import find_library
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from axiomrl.config.kwargs import decoded
from axiomrl.config.settings import Config
from axiomrl.config.variables import hide_values, resolved
from axiomrl.envs.adapters.batch import close_quietly
from axiomrl.envs.adapters.pettingzoo import has_agents
from axiomrl.envs.making.attributes import note_instance
from axiomrl.envs.making.families import (
    CallableFamily,
    EnvFamily,
    find_family,
    installed_families,
    with_declared_spaces,
)
from axiomrl.envs.making.mask_method import METHOD, with_mask_method
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.envs.spaces.selection import Selection
from axiomrl.errors import SettingsError
from axiomrl.usercode.importing import import_object

NO_VECTOR_ENV = "{} has no vector implementation of its own; use --vectorize loop"


class IsVectorEnvError(SettingsError):
    """What was to make a single env has made a vector env."""


def is_vector_env(env: Any) -> bool:
    """Only its own attributes count, since a wrapper that shows one env of a vector env may pass reads on."""
    return isinstance(env, VectorEnv) or (
        not isinstance(env, gym.Env) and {"num_envs", "single_action_space"} <= {*dir(env)}
    )


def has_display() -> bool:
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def choose_renderer() -> None:
    """Has MuJoCo and pygame draw off screen where there is no display. It must come before their import."""
    if has_display():
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")  # or SDL prints an error as it looks for Wayland
    if not os.environ.get("MUJOCO_GL"):
        for library in filter(find_library, ("EGL", "OSMesa")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


@dataclass(frozen=True)
class EnvMaker:
    """Makes wrapped envs: single ones, or vector envs if `native`."""

    family: EnvFamily
    wrappers: tuple[str, ...]
    native: bool
    mask_method: bool = True  # as that setting
    agent_order: tuple[str, ...] = ()  # that of a run's weights, for an env whose own varies
    summed: tuple[str, ...] = ()  # the settings sum_info and cost_key
    mask_key: str = MASK_KEY  # as a layout has it
    preprocess: bool = True  # as that setting
    selection: Selection = field(default_factory=Selection)  # of the observation's parts

    @classmethod
    def of(
        cls, settings: Config, workers: int = 1, draws: bool = False, agent_order: Iterable[str] = ()
    ) -> "EnvMaker":
        """Finds the env, or raises SettingsError. With `draws`, its envs can render."""
        family = find_family(settings.env, decoded(settings.env_kwargs), settings.preprocess)
        if draws:
            family.draw()
        if draws or "dm_control" in settings.env:  # whose observations may be pictures
            choose_renderer()
        maker = cls(
            family,
            settings.wrappers,
            native=False,
            mask_method=settings.mask_method,
            agent_order=tuple(agent_order),
            summed=(*settings.sum_info, *filter(None, [settings.cost_key])),
            mask_key={"auto": MASK_KEY, "none": ""}.get(settings.mask_key, settings.mask_key),
            preprocess=settings.preprocess,
            selection=Selection.of(settings),
        )
        maker.load()
        family.read_switches()
        if settings.vectorize == "native" and not (family.can_vectorize() or type(family) is CallableFamily):
            raise SettingsError(NO_VECTOR_ENV.format(settings.env))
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
        resolved(self.family.kwargs)  # refuses a variable that is not set
        installed_families()  # a search of every package, which each worker would otherwise repeat
        self.family.load()
        for wrapper in self.wrappers:
            import_object(wrapper)

    def single(self) -> gym.Env:
        with self._own_kwargs():
            env = self.family.make()
        if is_vector_env(env):
            close_quietly(env)
            raise IsVectorEnvError(f"{self.family.name} makes a vector env, where single envs are needed")
        return self._ready(self.family.finish(self._wrap(env)))

    def loaded_single(self) -> gym.Env:
        """Does `single` in a process that may not have imported the env yet."""
        self.load()
        return self.single()

    def vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        """A wrapped vector env of `count` envs, which may use so many threads."""
        with self._own_kwargs():
            env = self.family.make_vector(count, seed, threads)
            if not (is_vector_env(env) or self.family.can_vectorize()):
                close_quietly(env)
                raise SettingsError(NO_VECTOR_ENV.format(self.family.path))
            return self._ready(self._wrap(env))

    def simulator(self, count: int, seed: int, device: str) -> VectorEnv:
        """A vector env that is told the learner's device."""
        family = copy(self.family)
        family.device = device
        return replace(self, family=family).vector(count, seed, 1)

    @property
    def may_step_tensors(self) -> bool:
        """Whether what it makes could be a batched simulator."""
        return self.native and self.family.steps_tensors is not False

    @contextmanager
    def _own_kwargs(self) -> Iterator[None]:
        """Reads their variables, into a copy: an env may change what it is given, as by popping an option."""
        given = self.family.kwargs
        self.family.kwargs = resolved(given)
        try:
            yield
        except Exception as error:
            hide_values(error, given)
            raise
        finally:
            self.family.kwargs = given

    def _ready(self, env: Any) -> Any:
        env = with_declared_spaces(env) if self.preprocess else env
        method = METHOD * self.mask_method if self.mask_key == MASK_KEY else self.mask_key
        if method and not has_agents(env):
            env = with_mask_method(env, method)
        return note_instance(env, self.family.name)

    def _wrap(self, env: Any) -> Any:
        for wrapper in self.wrappers:
            env = import_object(wrapper)(env)
        return env
