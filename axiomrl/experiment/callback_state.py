"""Keeps all that callbacks have set in step with the checkpoints, across resumes and rebuilds."""

import logging
import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from enum import Enum, Flag
from inspect import ismemberdescriptor
from types import SimpleNamespace
from typing import Any

import numpy as np

from axiomrl.config.tasks import task_weights
from axiomrl.errors import SettingsError
from axiomrl.experiment.callbacks import Callback, Reports, counted_units
from axiomrl.experiment.live_run import LiveRun
from axiomrl.shared.commands import CommandBox, Commands
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.steering import Steered, load_steering, save_steering
from axiomrl.usercode.loading import is_users
from axiomrl.usercode.pickles import digest_of

log = logging.getLogger(__name__)

SCALARS = (bool, int, float, str, bytes, type(None))
CLASS = "__class__"
MEMBER = "__member__"  # begins the tuple that is kept in place of a member of an Enum
NOT_MADE = "The callback %s had made a %s as its %s, which cannot be put back. Keep it in run.state."

Path = tuple[Any, ...]  # the names and keys that lead from a callback to a value
Kept = dict[Path, tuple[str, Any]]


class CallbackState:
    """Env attributes, steered settings, weights, `run.state`, and the attributes of callbacks that steer.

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
            if own and _what_is_set(after) != _what_is_set(before):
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
        weights = task_weights(self._run.config, steered.task_weights)
        self._box.change(attributes=attributes, settings=steered.settings, task_weights=weights)
        _restored(self._run.state, _copied(steered.state))

    def _copy(self) -> Steered:
        commands = self._box.commands
        in_order = sorted(commands.attributes.items(), key=lambda pair: pair[1][0])
        own = self._saved[1].own | {own.name: own.changed() for own in self._own.values() if own.steers}
        attributes = {name: value for name, (_, value) in in_order}
        weights = dict(commands.task_weights.items() - task_weights(self._run.config).items())
        return Steered(attributes, commands.settings, _copied(self._run.state), own, self.evaluated, weights)


def _what_is_set(commands: Commands) -> tuple[object, ...]:
    return commands.newest, commands.settings, commands.task_weights


class CallbackAttributes:
    """The plain attributes that a callback changes as it runs, such as a level, if it `steers` the run.

    Those that it is given, or sets in `on_start`, may be secrets, and are not kept. Each that is kept comes
    with a digest of the value that it was given. If a resume gives another value, that one wins.
    The fields of the user's objects count too, each under its path. No object is kept: where another one has
    taken its place, the name of that one's class is. A member of an Enum is kept by its name.
    """

    def __init__(self, name: str, owner: Any, kept: Kept) -> None:
        self.name = name
        self._attributes: dict[str, Any] = getattr(owner, "__dict__", {})
        self._owner = owner
        self._enums: dict[str, type[Enum]] = {}  # those that its attributes have held, by their names
        self._given = {path: digest_of(value) for path, value in self._plain().items()}
        self._at_start: dict[Path, Any] = {}
        self._holders_at_start: dict[Path, Any] = {}
        self._resumed = {
            path: now
            for path, (was, now) in kept.items()
            if self._given.get(path, "") in (was, digest_of(now))
        }
        self._given |= {path: kept[path][0] for path in self._resumed}
        self._put(self._resumed)
        self.steers = False

    def note_start(self) -> None:
        self._at_start, self._holders_at_start = deepcopy(self._plain()), self._holders()
        self.steers = bool(self._resumed)

    def changed(self) -> Kept:
        at_start = {
            path: digest_of(value) for path, value in self._at_start.items() if path not in self._resumed
        }
        for path in self._replaced():
            at_start.pop((*path, CLASS), None)
        return {
            path: (self._given.get(path, ""), deepcopy(value))
            for path, value in self._plain().items()
            if digest_of(value) != at_start.get(path)
        }

    def go_back_to(self, kept: Kept) -> None:
        if not self.steers:
            return
        for path in self._replaced():
            if (*path, CLASS) not in kept and (holder := self._holders().get(path[:-1])) is not None:
                _set(holder, path[-1], self._holders_at_start[path])
        self._put({path: value for path, (_, value) in kept.items()})
        later = [path for path in self.changed() if path not in kept and path[-1] != CLASS]
        self._put({path: self._at_start[path] for path in later if path in self._at_start})
        holders = self._holders()
        for path in later:
            if path not in self._at_start and path[:-1] in self._holders_at_start:
                holder, key = holders[path[:-1]], path[-1]
                if not isinstance(holder, list):
                    holder.pop(key) if isinstance(holder, dict) else object.__delattr__(holder, key)

    def _put(self, values: dict[Path, Any]) -> None:
        holders = self._holders()
        for path, value in values.items():
            place, key = path[:-1], path[-1]
            holder = holders.get(place)
            if key != CLASS:
                if holder is None:
                    continue
                if type(value) is tuple and value and type(value[0]) is str and value[0] == MEMBER:
                    self._put_member(holder, path, *value[1:])
                else:
                    _set(holder, key, _restored(_fields(holder).get(key), deepcopy(value)))
            elif holder is not None and type(holder).__qualname__ == value:
                _set(holders[place[:-1]], place[-1], _detached(holder))
                holders = {at: part for at, part in self._holders().items() if at in holders}
            else:
                log.warning(NOT_MADE, self.name, value, ".".join(map(str, place)))
                holders = {at: part for at, part in holders.items() if at[: len(place)] != place}

    def _put_member(self, holder: Any, path: Path, kind: str, name: str | int) -> None:
        try:
            member = self._enums[kind](name) if isinstance(name, int) else self._enums[kind][name]
        except (KeyError, ValueError):
            raise SettingsError(
                f"the callback {self.name} had {name!r} of {kind} as its {'.'.join(map(str, path))}, which "
                "cannot be put back. Have its constructor set the value that the run is to go on with."
            ) from None
        _set(holder, path[-1], member)

    def _holders(self) -> dict[Path, Any]:
        return dict(_holders_in(self._attributes, (), (id(self._owner),)))

    def _replaced(self) -> list[Path]:
        return [
            path for path, now in self._holders().items() if self._holders_at_start.get(path, now) is not now
        ]

    def _plain(self) -> dict[Path, Any]:
        found: dict[Path, Any] = {}
        for path, holder in self._holders().items():
            found |= {(*path, CLASS): type(holder).__qualname__} if path else {}
            for key, value in _fields(holder).items():
                if isinstance(value, Enum):
                    self._enums[kind := type(value).__qualname__] = type(value)
                    # Flags that are combined have no name of their own.
                    found[*path, key] = MEMBER, kind, value.value if isinstance(value, Flag) else value.name
                elif _is_plain(value):
                    found[*path, key] = value
        return found


def _holders_in(holder: Any, path: Path, above: tuple[int, ...]) -> Iterator[tuple[Path, Any]]:
    """It and the user's objects within it, with the lists and dicts that they lie in."""
    yield path, holder
    for key, part in _fields(holder).items():
        if id(part) not in above and _is_plain(key) and _has_fields(part):
            yield from _holders_in(part, (*path, key), (*above, id(part)))


def _has_fields(value: Any) -> bool:
    kind = type(value)
    if kind in (list, dict):
        return any(
            map(_has_fields, (part for part in _fields(value).values() if type(part) not in (list, dict)))
        )
    module = kind.__module__
    is_own = module == "__main__" or is_users(module, getattr(sys.modules.get(module), "__file__", None))
    return kind in (SimpleNamespace, Namespace) or (is_own and kind.__new__ is object.__new__)


def _fields(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict | list):
        return holder if isinstance(holder, dict) else dict(enumerate(holder))
    slots = (
        name for kind in type(holder).__mro__ for name, slot in vars(kind).items() if ismemberdescriptor(slot)
    )
    held = {name: getattr(holder, name) for name in slots if name != "__dict__" and hasattr(holder, name)}
    return held | getattr(holder, "__dict__", {})


def _set(holder: Any, key: Any, value: Any) -> None:
    if not isinstance(holder, dict | list):
        object.__setattr__(holder, key, value)  # which a frozen dataclass allows
    elif isinstance(holder, dict) or key < len(holder):
        holder[key] = value


def _detached(holder: Any) -> Any:
    """A copy whose plain fields may change, as the original may be one of a list of stages."""
    twin = copy(holder)
    for key, value in _fields(holder).items():
        if _is_plain(value):
            _set(twin, key, deepcopy(value))
    return twin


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
