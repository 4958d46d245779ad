"""Keeps all that callbacks have set in step with the checkpoints, across resumes and rebuilds."""

import logging
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np

from axiomrl.experiment.callbacks import Callback, Reports, counted_units
from axiomrl.experiment.live_run import LiveRun
from axiomrl.shared.commands import CommandBox
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.steering import Steered, load_steering, save_steering
from axiomrl.usercode.pickles import digest_of

log = logging.getLogger(__name__)

SCALARS = (bool, int, float, str, bytes, type(None))


class CallbackState:
    """Env attributes, steered settings, `run.state`, and the attributes of each callback that steers.

    `steered` is what the run had at the checkpoint of these `steps`. `evaluated` is the step of the latest
    evaluation that the callbacks have been told of, since that comes after its checkpoint.
    """

    def __init__(
        self, folder: RunFolder, run: LiveRun, box: CommandBox, steps: int, steered: Steered
    ) -> None:
        self._folder, self._run, self._box = folder, run, box
        self._saved = steps, steered
        self._own: dict[int, CallbackAttributes] = {}  # by the ids of their callbacks
        self._is_followed = False
        self.evaluated = steered.evaluated
        self._put_back(steered)

    def adopt(self, callbacks: list[Callback]) -> None:
        """Gives the user's callbacks the attributes that they had at the checkpoint."""
        seen: Counter[str] = Counter()
        for callback in callbacks:
            owner = callback.function if isinstance(callback, Reports) else callback
            seen[kind := type(owner).__qualname__] += 1
            name = f"{kind} {seen[kind]}"
            self._own[id(callback)] = CallbackAttributes(name, owner, self._saved[1].own.get(name, {}))
            follows_evaluations = type(callback).on_evaluation is not Callback.on_evaluation
            self._is_followed |= follows_evaluations or bool(counted_units(callback))

    def note_start(self) -> None:
        """Comes after `on_start`, whose effects a rebuild must not undo."""
        for own in self._own.values():
            own.note_start()
        self._saved = self._saved[0], self._copy()

    @contextmanager
    def watching(self, callback: Callback) -> Iterator[None]:
        """Notes whether the callback steers the run within the block."""
        before = self._box.commands
        try:
            yield
        finally:
            after, own = self._box.commands, self._own.get(id(callback))
            if own and (after.newest, after.settings) != (before.newest, before.settings):
                own.steers = True

    def save(self, steps: int) -> None:
        """Is called when the callbacks have been told of everything up to that checkpoint, and no more."""
        self._saved = steps, (steered := self._copy())
        try:
            save_steering(self._folder, steps, steered, self._is_followed)
        except OSError as error:
            log.warning("Could not save what callbacks have set: %s.", error.strerror or error)

    def go_back_to(self, steps: int) -> None:
        """Undoes what the callbacks have done since that checkpoint."""
        if steps != self._saved[0]:
            self._saved = steps, load_steering(self._folder, steps, self._run.config)
        steered = self._saved[1]
        self._put_back(steered)
        self.evaluated = steered.evaluated
        for own in self._own.values():
            own.go_back_to(steered.own.get(own.name, {}))

    def _put_back(self, steered: Steered) -> None:
        number = self._box.commands.newest + 1
        attributes = {name: (number, value) for name, value in steered.env_attributes.items()}
        self._box.change(attributes=attributes, settings=steered.settings)
        _restored(self._run.state, _copied(steered.state))

    def _copy(self) -> Steered:
        commands = self._box.commands
        in_order = sorted(commands.attributes.items(), key=lambda pair: pair[1][0])
        own = self._saved[1].own | {own.name: own.changed() for own in self._own.values() if own.steers}
        attributes = {name: value for name, (_, value) in in_order}
        return Steered(attributes, commands.settings, _copied(self._run.state), own, self.evaluated)


class CallbackAttributes:
    """The plain attributes that a callback changes as it runs, such as a level, if it `steers` the run.

    Those that it is given, or sets in `on_start`, may be secrets, and are not kept. Each that is kept comes
    with a digest of the value that it was given. If a resume gives another value, that one wins.
    """

    def __init__(self, name: str, owner: Any, kept: dict[str, tuple[str, Any]]) -> None:
        self.name = name
        self._attributes: dict[str, Any] = getattr(owner, "__dict__", {})
        self._given = {key: digest_of(value) for key, value in self._plain().items()}
        self._at_start: dict[str, Any] = {}
        self._resumed = {
            key for key, (was, now) in kept.items() if self._given.get(key, "") in (was, digest_of(now))
        }
        for key in self._resumed:
            self._given[key], value = kept[key]
            self._attributes[key] = _restored(self._attributes.get(key), deepcopy(value))
        self.steers = False

    def note_start(self) -> None:
        self._at_start = deepcopy(self._plain())
        self.steers = bool(self._resumed)

    def changed(self) -> dict[str, tuple[str, Any]]:
        at_start = {
            key: digest_of(value) for key, value in self._at_start.items() if key not in self._resumed
        }
        return {
            key: (self._given.get(key, ""), deepcopy(value))
            for key, value in self._plain().items()
            if digest_of(value) != at_start.get(key)
        }

    def go_back_to(self, kept: dict[str, tuple[str, Any]]) -> None:
        then = self._at_start | {key: value for key, (_, value) in kept.items()}
        for key in {*self.changed(), *kept} if self.steers else ():
            if key in then:
                self._attributes[key] = _restored(self._attributes.get(key), deepcopy(then[key]))
            else:
                del self._attributes[key]

    def _plain(self) -> dict[str, Any]:
        return {key: value for key, value in self._attributes.items() if _is_plain(value)}


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it holds only numbers, text and arrays, in Python's own containers."""
    if type(value).__module__ in ("builtins", "collections") and depth < 10:
        if isinstance(value, dict):
            is_default_plain = getattr(value, "default_factory", None) in (None, int, float, list, dict, set)
            return is_default_plain and _is_plain([*value.items()], depth + 1)
        if isinstance(value, list | tuple | set | deque):
            return all(_is_plain(part, depth + 1) for part in value)
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return type(value) in SCALARS or isinstance(value, np.generic)


def _copied(value: Any) -> Any:
    """A deep copy, which shares what cannot be copied, such as a lock."""
    try:
        return deepcopy(value)
    except Exception:
        return {key: _copied(part) for key, part in value.items()} if isinstance(value, dict) else value


def _restored(now: Any, then: Any, seen: frozenset[int] = frozenset()) -> Any:
    """Returns the earlier value. It is put into the present object, to which a callback may still refer."""
    if now is then or type(now) is not type(then) or id(now) in seen:
        return now if id(now) in seen and type(now) is type(then) else then
    seen |= {id(now)}
    if isinstance(now, dict):
        parts = {key: _restored(now.get(key), part, seen) for key, part in then.items()}
        now.clear()
        for key, part in parts.items():
            now[key] = part
    elif isinstance(now, list | deque | set):
        now.clear()
        now.update(then) if isinstance(now, set) else now.extend(then)
    elif hasattr(now, "__dict__") and type(now).__new__ is object.__new__:  # all of it is in its attributes
        _restored(vars(now), vars(then), seen)
    else:
        return then
    return now
