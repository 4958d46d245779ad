"""Follows the attributes that one callback changes, so that a resume or a rebuild can restore them."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from axiomrl.errors import SettingsError
from axiomrl.experiment.callback_values import (
    CallbackObjects,
    Path,
    UnreadableError,
    UnwritableError,
    changes_in_place,
    fields_of,
    is_own_object,
)

log = logging.getLogger(__name__)

FROM_ON_START = "on_start()"  # begins the path of an object that `on_start` has made
CONTENT = ""  # the key of the one entry of a list, a set or a deque, which is all that it holds
ABSENT = object()  # the value of an entry that is not there

Entry = tuple[Path, Any]  # a holder's path, and an attribute's name or a dict's key
Kept = dict[str, Any]


class Saved(NamedTuple):
    """An entry as it is stored. An empty `value` means that it was deleted, unless it is `lost`."""

    holder: Path
    key: bytes
    value: bytes
    lost: str  # what it held that cannot be pickled
    digests: dict[str | None, str | None]  # of the constructor's value under None, and of that value's fields


class Missing(NamedTuple):
    """Stands for a saved value that cannot be loaded."""

    what: str


class CallbackAttributes:
    """The entries that a callback has changed since `on_start`, if it `steers` the run.

    An entry is an attribute of the callback, or a field or an item of an object that the callback started
    with. Entries that have not changed may be secrets, and are not saved. If the constructor gives an entry
    another value on a resume, that value wins over the saved one.
    """

    def __init__(self, name: str, owner: Any, kept: Kept) -> None:
        self.name = name
        self.steers = False
        self._label = getattr(owner, "__name__", type(owner).__name__)
        self._objects = CallbackObjects(owner)
        self._objects.note()
        self._constructed = self._snapshot()
        self._at_start: dict[Entry, Any] = {}
        self._resumed: dict[Entry, dict[str | None, str | None]] = {}  # each with any digests to hand on
        self._lost: dict[Entry, Any] = {}  # the values that the latest save could not pickle
        self._unsaved: set[Entry] = set()  # those of which the user has been warned
        self._kept = kept
        self._missing = self._resume(kept)

    def note_start(self) -> None:
        """Raises SettingsError if a value cannot be put back, and `on_start` has set none in its place."""
        self._objects.note(prefix=(FROM_ON_START,))
        now = self._entries()
        unset = {at for at in self._missing if not self._differs(now.get(at, ABSENT), self._constructed, at)}
        # A second try, since a value may be one of the objects that `on_start` makes.
        for entry, what in self._resume(self._kept, only=unset).items():
            raise SettingsError(
                f"the resume cannot restore {self._name_of(entry)}, which held {what}. "
                "Have on_start set the value that the run is to go on with."
            )
        self._at_start = self._snapshot()
        self.steers = bool(self._resumed)

    def changed(self) -> Kept:
        """Each entry is pickled alone, and all are pickled together, which keeps what they share."""
        now, saved, values = self._entries(), [], []
        self._lost = {}
        for entry in dict.fromkeys([*self._resumed, *self._differences(now)]):
            value = now.get(entry, ABSENT)
            if each := self._saved(entry, value):
                saved.append(tuple(each))
                values.append(value if each.value else None)
        return {"entries": saved, "together": self._objects.dumps(values)}

    def go_back_to(self, kept: Kept) -> None:
        """An entry that holds something like an open file stays as it is."""
        if not self.steers:
            return
        now = self._entries()
        loaded = {entry: value for _, entry, value in self._loaded(kept)}
        for entry in self._differences(now):
            if entry not in loaded and self._saved(entry, now.get(entry, ABSENT), is_trial=True):
                self._put(entry, _held(entry, self._at_start.get(entry, ABSENT)))
        for entry, value in loaded.items():
            if not isinstance(value := self._lost.get(entry, value), Missing):
                self._put(entry, value)

    def _resume(self, kept: Kept, only: set[Entry] | None = None) -> dict[Entry, str]:
        """Returns the entries that cannot be loaded, each with what it held."""
        missing, digest = {}, self._objects.digest
        for saved, entry, value in self._loaded(kept) if only is None or only else ():
            if saved.holder[:1] == (FROM_ON_START,) or (only and entry not in only):
                continue
            given = self._constructed.get(entry, ABSENT)
            # A callback that has trained this run before still holds the saved value.
            is_as_saved = (whole := digest(given, into_holders=True)) and whole == digest(value, True)
            if not (is_as_saved or digest(given) == saved.digests[None]):
                continue
            if isinstance(value, Missing):
                missing[entry] = value.what
                continue
            for key, part in self._replaced_fields(given, value).items():
                if not is_as_saved and key in saved.digests and saved.digests[key] != digest(part):
                    object.__setattr__(value, key, part)
            self._resumed[entry] = saved.digests if is_as_saved else {}
            self._put(entry, value)
        return missing

    def _saved(self, entry: Entry, value: Any, is_trial: bool = False) -> Saved | None:
        """None if it holds something like an open file, and no object of the user's."""
        objects, given = self._objects, self._constructed.get(entry, ABSENT)
        fields = {None: given} | self._replaced_fields(given, value)
        digests = {key: objects.digest(part) for key, part in fields.items()} | self._resumed.get(entry, {})
        key = b""
        try:
            key = objects.dumps(entry[1])
            return Saved(entry[0], key, b"" if value is ABSENT else objects.dumps(value), "", digests)
        except UnwritableError as error:
            if error.is_own and key:
                self._lost |= {} if is_trial else {entry: value}
                return Saved(entry[0], key, b"", str(error), digests)
            if entry not in self._unsaved:
                self._unsaved.add(entry)
                log.warning("%s holds %s, so a resume starts without it.", self._name_of(entry), error)
            return None

    def _loaded(self, kept: Kept) -> Iterator[tuple[Saved, Entry, Any]]:
        together = self._load(kept["together"]) if kept else None
        for index, fields in enumerate(kept.get("entries", ())):
            if (saved := Saved(*fields)).holder not in self._objects.holders:
                continue
            value: Any
            if isinstance(key := self._load(saved.key), Missing):
                value = key
            elif not saved.value:
                value = Missing(saved.lost) if saved.lost else ABSENT
            else:
                value = together[index] if isinstance(together, list) else self._load(saved.value)
            yield saved, (saved.holder, key), value

    def _load(self, content: bytes) -> Any:
        try:
            return self._objects.loads(content)
        except UnreadableError as error:
            return Missing(str(error))

    def _replaced_fields(self, given: Any, value: Any) -> dict[Any, Any]:
        """If the value is a new object of the same class, the given one's fields that it does not share."""
        if not is_own_object(value) or type(value) is not type(given) or id(value) in self._objects.paths:
            return {}
        place, fields = self._objects.paths[id(given)], fields_of(value)
        first = {key: self._constructed.get((place, key), ABSENT) for key in fields}
        return {key: part for key, part in first.items() if part is not ABSENT and part is not fields[key]}

    def _entries(self) -> dict[Entry, Any]:
        entries: dict[Entry, Any] = {}
        for place, holder in self._objects.holders.items():
            if isinstance(holder, list | deque | set):
                entries[place, CONTENT] = set(holder) if isinstance(holder, set) else list(holder)
            else:
                entries |= {(place, key): value for key, value in fields_of(holder).items()}
        return entries

    def _snapshot(self) -> dict[Entry, Any]:
        return {entry: _held(entry, value) for entry, value in self._entries().items()}

    def _differences(self, now: dict[Entry, Any]) -> list[Entry]:
        return [at for at in now | self._at_start if self._differs(now.get(at, ABSENT), self._at_start, at)]

    def _differs(self, value: Any, earlier: dict[Entry, Any], entry: Entry) -> bool:
        if value is (was := earlier.get(entry, ABSENT)):
            return False
        return (digest := self._objects.digest(value)) is None or digest != self._objects.digest(was)

    def _put(self, entry: Entry, value: Any) -> None:
        holder, key = self._objects.holders[entry[0]], entry[1]
        if isinstance(holder, list | deque | set):
            holder.clear()
            holder.update(value) if isinstance(holder, set) else holder.extend(value)
        elif value is ABSENT:
            with suppress(KeyError, AttributeError):
                holder.pop(key) if isinstance(holder, dict) else object.__delattr__(holder, key)
        elif isinstance(holder, dict):
            holder[key] = value
        else:
            object.__setattr__(holder, key, value)  # which a frozen dataclass allows

    def _name_of(self, entry: Entry) -> str:
        steps = (*entry[0], entry[1])
        return ".".join([self._label, *(str(step) for step in steps if step not in (CONTENT, FROM_ON_START))])


def _held(entry: Entry, value: Any) -> Any:
    """The value as it is now. Arrays and the like are copied, since they may change in place."""
    if entry[1] == CONTENT and isinstance(value, list):
        return [deepcopy(part) if changes_in_place(part) else part for part in value]
    return deepcopy(value) if changes_in_place(value) else value
