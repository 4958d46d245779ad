"""The settings that a run changed as it resumed, each with its step."""

from collections.abc import Sequence
from typing import Any, TypedDict

from axiomrl.config.files import lasting_settings
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait

CONTENT = "content"  # the one part of a teacher's or a dataset's fingerprint that is no code
KNOWN_BY_CONTENT = ("teacher", "dataset", "imitate")


class Change(TypedDict):
    """One line of changes.jsonl."""

    steps: int
    setting: str
    old: Any
    new: Any


def changes_between(old: Config, new: Config, steps: int) -> list[Change]:
    """A change for each stored setting whose value differs."""
    before, after = lasting_settings(old), lasting_settings(new)
    return [
        Change(steps=steps, setting=name, old=before[name], new=value)
        for name, value in after.items()
        if name in before and before[name] != value
    ]


def changes_of_code(edited: dict[str, dict[str, tuple[str, str]]], steps: int) -> list[Change]:
    """A change for each of those settings, given the old and the new mark of each part that differs."""

    def spelled(parts: dict[str, tuple[str, str]], which: int) -> str:
        return ", ".join(f"{name} {marks[which]}".strip() for name, marks in parts.items())

    return [
        Change(
            steps=steps,
            setting=f"{CONTENT if CONTENT in parts else 'code'} of {name}",
            old=spelled(parts, 0),
            new=spelled(parts, 1),
        )
        for name, parts in edited.items()
    ]


def task_began(changes: Sequence[Change], evaluated: bool = False) -> int:
    """The step after which the task, and if `evaluated` also the evaluation's, has been the same; or -1."""
    settings = having(Trait.CHANGES_TASK) + (having(Trait.CHANGES_EVALUATION) if evaluated else [])
    names = {f"{part} of {name}" for name in (*settings, *KNOWN_BY_CONTENT) for part in ("code", CONTENT)}
    names |= {*settings} - {*having(Trait.LIFELONG)}  # which change only when their file has moved

    def counts(change: Change) -> bool:
        if change["setting"] in KNOWN_BY_CONTENT:  # another path says nothing, since it may have moved
            return None in (change["old"], change["new"])
        return change["setting"] in names

    return max((change["steps"] for change in changes if counts(change)), default=-1)
