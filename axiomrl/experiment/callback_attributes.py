"""Follows the attributes that one callback changes, so that a resume or a rebuild can restore them."""

from collections import deque
from collections.abc import Container
from typing import Any

from axiomrl.errors import SettingsError
from axiomrl.experiment.callback_values import (
    GIVEN,
    REBOUND,
    CallbackValues,
    Path,
    UnreadableError,
    fields_of,
    set_field,
    tag_of,
)
from axiomrl.usercode.pickles import digest_of

FROM_ON_START = "on_start()"  # begins the path of an object that `on_start` has made
REFILLABLE = dict | list | set | deque

Kept = dict[Path, tuple[str, Any]]


class CallbackAttributes:
    """The attributes that a callback changes, such as a level, if it `steers` the run.

    Those that it is given, or sets in `on_start`, may be secrets, and are not kept. Each that is kept comes
    with a digest of the value that it was given. If a resume gives another value, that one wins.
    The fields of the user's objects count too, each under its path.

    A container that was changed in place is restored in place, since other code may refer to it. One that
    another has replaced is left as it is, since it may be one of a list of stages.
    """

    def __init__(self, name: str, owner: Any, kept: Kept) -> None:
        self.name = name
        self.steers = False
        self._values = CallbackValues(owner)
        self._values.take_as_given()
        self._originals = self._fields()
        self._given = _digests(self._values.first)
        self._resumed = {
            path: now
            for path, (was, now) in kept.items()
            if path[:-1] in self._values.holders and self._given.get(path, "") in (was, digest_of(now))
        }
        self._given |= {path: kept[path][0] for path in self._resumed}
        self._missing = self._put(self._resumed)
        self._at_start: dict[Path, Any] = {}

    def note_start(self) -> None:
        """Raises SettingsError if a value could not be put back, and `on_start` has set none in its place."""
        self._values.take_as_given(prefix=(FROM_ON_START,))
        fields, unset = self._fields(), object()
        for path, what in self._missing.items():
            if fields.get(path, unset) is self._originals.get(path, unset):
                raise SettingsError(
                    f"the callback {self.name} cannot get its {'.'.join(map(str, path))} back, which held "
                    f"{what}. Have its constructor or on_start set the value that the run is to go on with."
                )
        self._originals |= {path: value for path, value in fields.items() if path not in self._resumed}
        self._at_start = self._values.written(self._values.first)
        self.steers = bool(self._resumed)

    def changed(self) -> Kept:
        fields, kept = self._fields(), {}
        for path, value in self._differences(also=self._resumed).items():
            is_rebound = isinstance(fields[path], REFILLABLE) and fields[path] is not self._originals.get(
                path
            )
            kept[path] = self._given.get(path, ""), (REBOUND, value) if is_rebound else value
        return kept

    def go_back_to(self, kept: Kept) -> None:
        """What cannot be put back, such as an object with an open file, stays as it is."""
        if not self.steers:
            return
        later = self._differences().keys() - kept.keys()
        self._put({path: self._at_start[path] for path in later & (self._at_start.keys() - self._resumed)})
        self._put({path: value for path, (_, value) in kept.items() if path[:-1] in self._values.holders})
        for path in later - self._at_start.keys():
            holder, key = self._values.holders[path[:-1]], path[-1]
            if path in self._originals:
                set_field(holder, key, self._originals[path])
            else:
                holder.pop(key) if isinstance(holder, dict) else object.__delattr__(holder, key)

    def _fields(self) -> dict[Path, Any]:
        holders = self._values.holders.items()
        return {(*place, key): value for place, holder in holders for key, value in fields_of(holder).items()}

    def _differences(self, also: Container[Path] = ()) -> dict[Path, Any]:
        at_start = _digests(self._at_start)
        given = {path: was for path, was in self._at_start.items() if tag_of(was) == GIVEN}
        return {
            path: value
            for path, value in self._values.written(self._values.first | given).items()
            if path in also or digest_of(value) != at_start.get(path)
        }

    def _put(self, values: dict[Path, Any]) -> dict[Path, str]:
        """Returns those that cannot be put back, each with what is in the way."""
        missing = {}
        for path, written in values.items():
            try:
                value = self._values.read(written)
            except UnreadableError as error:
                missing[path] = str(error)
                continue
            if tag_of(written) != REBOUND:
                value = _refilled(self._originals.get(path), value)
            set_field(self._values.holders[path[:-1]], path[-1], value)
        return missing


def _digests(written: dict[Path, Any]) -> dict[Path, str]:
    return {path: digest_of(value) for path, value in written.items()}


def _refilled(original: Any, value: Any) -> Any:
    """Returns the original container with the value's entries, or else the value itself."""
    if original is value or type(original) is not type(value) or not isinstance(original, REFILLABLE):
        return value
    original.clear()
    original.extend(value) if isinstance(original, list | deque) else original.update(value)
    return original
