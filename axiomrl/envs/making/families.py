"""What turns the `env` setting into envs. Optional packages add families through entry points."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.vector import VectorEnv

from axiomrl.config.extras import missing_extra
from axiomrl.config.files import DEFAULT_PRESET
from axiomrl.config.parsing import as_switch, with_switches
from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import OLD_GYM
from axiomrl.errors import SettingsError, nearest
from axiomrl.usercode.importing import import_module, import_object

ENTRY_POINT_GROUP = "axiomrl.env_families"
_EARLIER_SPECS = dict(gym.registry)  # before any module that --env names has been imported


class EnvFamily:
    """Envs by their Gymnasium id, with an optional `module:` before it. Subclasses special-case some ids."""

    preset: str = DEFAULT_PRESET
    extra: ClassVar[str] = ""  # the extra that installs `modules`
    modules: ClassVar[tuple[str, ...]] = ()
    installation: ClassVar[str] = ""  # how to install a package that no extra of ours brings
    fewest_native_envs = 16  # per worker; array operations on fewer cost more than a loop does
    # Whether its vector env gives torch tensors or JAX arrays. With None, one is made to find out.
    steps_tensors: ClassVar[bool | None] = None
    device: str | None = None  # the learner's, while a vector env is made that may be its simulator
    _draws = False

    def __init__(self, env: str, kwargs: dict[str, Any]) -> None:
        self.module, _, self.name = env.rpartition(":")
        self.path, self.kwargs = env, kwargs
        # An id that the user's script registered is unknown to workers, so its spec travels with this object.
        self._registered = None if self.module else gym.registry.get(self.name)

    def matches(self) -> bool:
        """Whether the env is one of this family. Must work without `modules`."""
        return True

    def load(self) -> None:
        """Imports what the env needs, without making one."""
        self._require_extra()
        for module in filter(None, (*self.modules, self.module)):
            import_module(module, is_users=type(self) is EnvFamily)
        if self._registered and str(self._registered.entry_point).startswith("__main__:"):
            import_object(str(self._registered.entry_point))

    def draw(self) -> None:
        """Has the envs that are made from now on render pictures. Comes before `load`."""
        self.kwargs = self.kwargs | {"render_mode": "rgb_array"}
        self._draws = True

    def notices(self) -> list[str]:
        """Warnings about its arguments, for the start of a run."""
        return []

    def default_settings(self, asked: Config) -> dict[str, Any]:
        """Settings that depend on what the user `asked` for. They go on top of its preset."""
        return {}

    def can_loop(self) -> bool:
        """Whether `make` can give a single env."""
        return self._spec().entry_point is not None

    def can_vectorize(self) -> bool:
        """Whether `make_vector` can give the env's own vector implementation."""
        return self._spec().vector_entry_point is not None

    def make(self) -> gym.Env:
        """A single env, before the user's wrappers."""
        return self._make_with()

    def finish(self, env: gym.Env) -> gym.Env:
        return env

    @classmethod
    def declare_spaces(cls, env: Any) -> Any:
        """Is given every wrapped env, of any family, and may say more of its spaces if it knows them."""
        return env

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        """`seed` is for simulators that take it when they are made; it is passed to `reset` too."""
        return self._called(partial(gym.make_vec, self._spec(), count, "vector_entry_point"), self.kwargs)

    def read_switches(self) -> None:
        """Gives a boolean to each parameter that the env declares as one, where a file says yes or no."""
        if any(as_switch(value) is not value for value in self.kwargs.values()):
            with suppress(SettingsError):  # Gymnasium does not know the ids of every family
                self.kwargs = with_switches(self._callable(), self.kwargs)

    def _callable(self) -> Any:
        entry_point = self._spec().entry_point or self._spec().vector_entry_point
        return (
            gym.envs.registration.load_env_creator(entry_point)
            if isinstance(entry_point, str)
            else entry_point
        )

    def _require_extra(self) -> None:
        for module in self.modules:
            if not find_spec(package := module.partition(".")[0]):
                problem = f"{self.path} needs {package}, which is not installed. {self.installation}"
                raise SettingsError(problem) if self.installation else missing_extra(self.path, self.extra)

    def _make_with(self, **defaults: Any) -> gym.Env:
        # Each of these checks costs a call per step; `axiomrl check` does their work once.
        spec = replace(self._spec(), order_enforce=False, disable_env_checker=True)
        return self._called(partial(gym.make, spec), defaults | self.kwargs)

    def _called(self, make: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
        """An env that takes no render mode may draw all the same."""
        try:
            return make(**kwargs)
        except TypeError as error:
            if not (self._draws and "argument 'render_mode'" in str(error)):
                raise
        return make(**{name: value for name, value in kwargs.items() if name != "render_mode"})

    def _spec(self) -> gym.envs.registration.EnvSpec:
        try:
            spec = self._registered or gym.spec(self.name)
        except gym.error.Error as error:
            if self.name in getattr(sys.modules.get("gym.envs"), "registry", ()):
                raise SettingsError(f"{self.name} is registered with gym, not gymnasium. {OLD_GYM}") from None
            raise SettingsError(
                f"unknown env {self.name!r}: {error}\n"
                "--env takes a Gymnasium id, module:Id-v0, module:callable or file.py:callable."
            ) from None
        if self.module.partition(".")[0] not in ("", "gymnasium") and _is_gymnasiums_own(spec):
            raise SettingsError(
                f"{self.module} does not register {self.name}: that id is Gymnasium's own. For that env give "
                f"--env {self.name}. For the module's, name a function that makes it, as file.py:make."
            )
        return spec


class CallableFamily(EnvFamily):
    """An env class or function by its import path. One that takes `num_envs` makes a vector env.

    Any other may turn out to make a vector env of a fixed size.
    """

    def matches(self) -> bool:
        return bool(self.module) and all(word.isidentifier() for word in self.name.split("."))

    def load(self) -> None:
        self._require_extra()
        self._callable()

    def draw(self) -> None:
        if "render_mode" in inspect.signature(self._callable()).parameters:
            super().draw()

    def can_loop(self) -> bool:
        return not self.can_vectorize()

    def can_vectorize(self) -> bool:
        return "num_envs" in inspect.signature(self._callable()).parameters

    def make(self) -> gym.Env:
        return self._callable()(**self.kwargs)

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        size = {"num_envs": count} if self.can_vectorize() else {}
        return self._callable()(**self._device_argument() | self.kwargs | size)

    def _device_argument(self) -> dict[str, Any]:
        """Only for a parameter that plainly means torch's device, and not, say, a serial port."""
        parameter = inspect.signature(self._callable()).parameters.get("device")
        if parameter and parameter.default is parameter.empty:
            return {"device": self.device or "cpu"}
        if not (self.device and parameter and str(parameter.default).startswith(("cpu", "cuda"))):
            return {}
        return {"device": type(parameter.default)(self.device)}  # a str, or a torch.device

    def _callable(self) -> Any:
        found = import_object(self.path)
        if not callable(found):
            raise SettingsError(f"{self.path} must be an env class, or a function that makes an env")
        return found


class SimulatorFamily(EnvFamily):
    """Batched simulators, named as `extra:Task`. A subclass imports its package in `make_vector` alone."""

    steps_tensors = True

    def matches(self) -> bool:
        return self.module == self.extra

    def load(self) -> None:
        self._require_extra()

    def draw(self) -> None:
        """Only a subclass that can render is told a render mode."""

    def can_loop(self) -> bool:
        return False

    def can_vectorize(self) -> bool:
        return True

    @classmethod
    def check_task(cls, task: str, known: list[str]) -> None:
        """Refuses a task that is not among those known, and names the nearest."""
        if task not in known:
            hint = nearest(task, known) or f"; it has {', '.join(known)}"
            raise SettingsError(f"the {cls.extra} family has no task {task!r}{hint}")


def is_registered_from(name: str, package: str) -> bool:
    """Whether that Gymnasium id makes an env of that package."""
    return name in gym.registry and str(gym.registry[name].entry_point).startswith(package)


def _is_gymnasiums_own(spec: gym.envs.registration.EnvSpec) -> bool:
    """A module may register one of Gymnasium's classes too, under a new id or an old one."""
    is_untouched = _EARLIER_SPECS.get(spec.id) is spec and is_registered_from(spec.id, "gymnasium.")
    return is_untouched and f'"{spec.id}"' in inspect.getsource(gym.envs)


def with_declared_spaces(env: Any) -> Any:
    """The env, with what any family knows of its spaces."""
    for family in installed_families():
        env = family.declare_spaces(env)
    return env


def find_family(env: str, kwargs: dict[str, Any], preprocess: bool = True) -> EnvFamily:
    """The first family that knows this env. Without `preprocess`, none special-cases a Gymnasium id."""
    plugged_in = installed_families()
    # These go first, since their ids also look like import paths.
    first = [family for family in plugged_in if issubclass(family, CallableFamily | SimulatorFamily)]
    of_ids = plugged_in if preprocess else []
    candidates = (family(env, kwargs) for family in (*first, CallableFamily, *of_ids, EnvFamily))
    return next(family for family in candidates if family.matches())


@cache
def installed_families() -> list[type[EnvFamily]]:
    """The families that installed packages declare as entry points."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    return [family for entry in entries for family in _families_in(entry.load())]


def _families_in(found: Any) -> list[type[EnvFamily]]:
    """An entry point names a family, or a package whose modules define them."""
    if not inspect.ismodule(found):
        return [found]
    modules = (import_module(info.name) for info in iter_modules(found.__path__, f"{found.__name__}."))
    return [
        family
        for module in modules
        for _, family in inspect.getmembers(module, inspect.isclass)
        if issubclass(family, EnvFamily) and family.__module__ == module.__name__
    ]
