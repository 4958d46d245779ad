"""What an env carries from episode to episode, such as a curriculum of its own.

That is its `common_step_counter`, and the `state_dict()` of each layer that also has `load_state_dict`.
"""

from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from time import perf_counter
from typing import Any

import numpy as np

from axiomrl.config.settings import Config
from axiomrl.config.tasks import task_configs
from axiomrl.envs.making.attributes import inner_envs, layers_of, set_attributes
from axiomrl.errors import EnvError
from axiomrl.usercode.pickles import digest_of, signed_pickle, trusted_value

STEP_COUNTER = "common_step_counter"  # which the curricula of Isaac Lab and mjlab follow
NO_STATE = b"none"  # of an env that has never been built
TIME_SHARE = 0.01  # the most that is spent on reading states between checkpoints


def has_own_state(env: Any) -> bool:
    return any(_with_state(env)) or _with_counter(env) is not None


class StateKeeper:
    """Keeps the states of some env objects of `size` envs each, and gives them to those that are built anew.

    `states` are the pickles to start from, if any. `publish` is given each later list of them.
    With tasks, the places go through those in turn.
    """

    def __init__(
        self, config: Config, size: int, states: list[bytes], publish: Callable[[list[bytes]], None]
    ) -> None:
        self._config, self._size, self._states, self._publish = config, size, states, publish
        self._due = 0.0
        self._kwargs = [_digests(own.env_kwargs) for own in task_configs(config).values() or [config]]

    def keep(self, envs: list[Any], attributes: dict[str, Any], at_once: bool = False) -> None:
        """Reads their states, unless that would slow them. `attributes` are what callbacks have set.

        Where an env is None, its place keeps the state that it had.
        """
        began = perf_counter()
        if began < self._due and not (at_once or self._config.serial or self._config.deterministic):
            return
        given = {"size": self._size, "attributes": _digests(attributes)}
        states = {
            place: {
                "kwargs": self._kwargs[place % len(self._kwargs)],
                "layers": {name: _on_host(layer.state_dict()) for name, layer in _with_state(env)},
                "counter": int(getattr(_with_counter(env), STEP_COUNTER, 0)),
            }
            for place, env in enumerate(envs)
            if env is not None
        }
        earlier = self._states or [NO_STATE] * len(envs)
        try:
            self._states = [
                signed_pickle(given | states[place]) if place in states else earlier[place]
                for place in range(len(envs))
            ]
        except Exception as error:
            raise EnvError(f"the env's state_dict() cannot be saved: {error}") from error
        self._publish(self._states)
        self._due = began + (perf_counter() - began) / TIME_SHARE

    def restore(self, env: Any, place: int, attributes: dict[str, Any]) -> int | None:
        """Loads the state of the env in that place, and returns its step counter, if there is a state.

        An attribute or an argument that has been given another value since then wins over the state.
        """
        if place >= len(self._states) or self._states[place] == NO_STATE:
            return None
        stored = trusted_value(self._states[place], "the env's saved state_dict()", self._config)
        kwargs = self._kwargs[place % len(self._kwargs)]
        changed = {name for name, _ in kwargs.items() ^ stored["kwargs"].items()}
        for name, layer in _with_state(env):
            if name in stored["layers"]:
                try:
                    fresh = layer.state_dict()
                    state = _fitted(stored["layers"][name], fresh, stored["size"], self._size)
                    for key in changed & fresh.keys() if isinstance(fresh, dict) else ():
                        state[key] = fresh[key]
                    layer.load_state_dict(state)
                except Exception as error:
                    raise EnvError(f"{name} cannot load its saved state_dict(): {error!r}") from error
        newer = {name for name, _ in _digests(attributes).items() - stored["attributes"].items()}
        set_attributes(env, {name: value for name, value in attributes.items() if name in newer})
        return int(stored["counter"])


def set_step_counter(env: Any, count: int | None) -> None:
    if count is not None and (layer := _with_counter(env)) is not None:
        setattr(layer, STEP_COUNTER, count)


def _with_counter(env: Any) -> Any:
    return next((layer for layer in layers_of(env) if STEP_COUNTER in dir(layer)), None)


def _with_state(env: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The layers that have a state, from the inside out, each with a name."""
    for number, inner in enumerate(inner_envs(env)):
        yield from _with_state(inner, f"env {number}'s ")
    for layer in reversed([*layers_of(env)]):
        if hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict"):
            yield (prefix := f"{prefix}{type(layer).__name__}"), layer
            prefix += " in "


def _digests(values: dict[str, Any]) -> dict[str, str]:
    return {name: digest_of(value) for name, value in values.items()}


def _on_host(state: Any) -> Any:
    if type(state) in (list, tuple):
        return type(state)(map(_on_host, state))
    if isinstance(state, dict):
        (state := copy(state)).update({key: _on_host(part) for key, part in state.items()})
    return state.detach().cpu() if hasattr(state, "detach") else state


def _fitted(saved: Any, fresh: Any, saved_size: int, size: int) -> Any:
    """Puts tensors where the fresh state has them. Rows for each env repeat or are cut to the new size."""
    if isinstance(saved, dict) and isinstance(fresh, dict):
        for key in saved.keys() & fresh.keys():
            saved[key] = _fitted(saved[key], fresh[key], saved_size, size)
    elif type(saved) in (list, tuple) and type(fresh) is type(saved):
        if (len(saved), len(fresh)) == (saved_size, size):
            saved = type(saved)(deepcopy(saved[env % saved_size]) for env in range(size))
        if len(saved) == len(fresh):
            return type(saved)(_fitted(*pair, saved_size, size) for pair in zip(saved, fresh, strict=True))
    elif hasattr(saved, "shape") and hasattr(fresh, "shape"):
        if (*saved.shape[:1], *fresh.shape[:1]) == (saved_size, size):
            saved = saved[np.arange(size) % saved_size]
        if hasattr(saved, "detach") and hasattr(fresh, "detach"):
            return saved.to(fresh.device)
    return saved
