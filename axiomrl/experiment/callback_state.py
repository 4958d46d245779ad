"""Keeps all that callbacks have set in step with the checkpoints, across resumes and rebuilds."""

import logging
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import isclass, ismethod
from typing import Any, NamedTuple

from axiomrl.config.tasks import task_weights
from axiomrl.experiment.callback_attributes import CallbackAttributes
from axiomrl.experiment.callbacks import Callback, Reports, counted_units
from axiomrl.experiment.live_run import LiveRun
from axiomrl.shared.commands import CommandBox, Commands
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.steering import Steered, load_steering, save_steering

log = logging.getLogger(__name__)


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
        self._places: Places | None = Places(run.state, {})  # of `run.state`, as it was last copied
        self._put_back(steered)

    def adopt(self, callbacks: list[Callback]) -> None:
        """Gives the user's callbacks the attributes that they had at the checkpoint."""
        seen: Counter[str] = Counter()
        for callback in callbacks:
            called = callback.function if isinstance(callback, Reports) else callback
            owner = called.__self__ if ismethod(called) and not isclass(called.__self__) else called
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
        _restored(self._places, _copied(steered.state))

    def _copy(self) -> Steered:
        commands = self._box.commands
        in_order = sorted(commands.attributes.items(), key=lambda pair: pair[1][0])
        own = self._saved[1].own | {own.name: own.changed() for own in self._own.values() if own.steers}
        attributes = {name: value for name, (_, value) in in_order}
        weights = dict(commands.task_weights.items() - task_weights(self._run.config).items())
        state = _copied(self._run.state)
        self._places = _places(self._run.state, state, set())
        return Steered(attributes, commands.settings, state, own, self.evaluated, weights)


def _what_is_set(commands: Commands) -> tuple[object, ...]:
    return commands.newest, commands.settings, commands.task_weights


def _copied(value: Any) -> Any:
    """A deep copy, which shares what cannot be copied, such as a lock."""
    try:
        return deepcopy(value)
    except Exception:
        return {key: _copied(part) for key, part in value.items()} if isinstance(value, dict) else value


class Places(NamedTuple):
    """An object, and the objects that stood in it at one time. It has no `parts` where it is met again."""

    whole: Any
    parts: dict[Any, "Places | None"] | None


def _places(value: Any, copy: Any, seen: set[int]) -> Places | None:
    """Of a value whose `copy` has just been made. None if the copy shares the value, as it does a number."""
    if value is copy:
        return None
    if id(value) in seen:
        return Places(value, None)
    seen.add(id(value))
    parts, copies = _parts(value), _parts(copy)
    return Places(value, {key: _places(parts[key], copies[key], seen) for key in parts if key in copies})


def _parts(value: Any) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of an object that holds nothing else."""
    if isinstance(value, dict):
        return value
    return getattr(value, "__dict__", {}) if type(value).__new__ is object.__new__ else {}


def _restored(places: Places | None, then: Any) -> Any:
    """Returns the earlier value. It is put into the object that held it, to which a callback may refer."""
    if places is None or type(places.whole) is not type(then):
        return then
    now, parts = places
    if parts is None:
        return now if isinstance(now, dict | list | deque | set) or _parts(now) else then
    if isinstance(now, list | deque | set):
        now.clear()
        now.update(then) if isinstance(now, set) else now.extend(then)
    elif isinstance(now, dict) or _parts(then):
        restored = {key: _restored(parts.get(key), part) for key, part in _parts(then).items()}
        _parts(now).clear()
        for key, part in restored.items():
            _parts(now)[key] = part
    else:
        return then
    return now
