"""The settings that a run changed as it resumed, each with its step."""

from collections.abc import Sequence
from typing import Any, TypedDict

from axiomrl.config.files import lasting_settings
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait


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


def changes_of_code(old: dict[str, str], new: dict[str, str], steps: int) -> list[Change]:
    """A change for each setting whose code has another fingerprint."""
    return [
        Change(steps=steps, setting=f"code of {name}", old=old[name], new=mark)
        for name, mark in new.items()
        if old.get(name, mark) != mark
    ]


def task_began(changes: Sequence[Change], evaluated: bool = False) -> int:
    """The step after which the task, and if `evaluated` also the evaluation's, has been the same; or -1."""
    settings = having(Trait.CHANGES_TASK) + (having(Trait.CHANGES_EVALUATION) if evaluated else [])
    # A lifelong setting changes only when its file has moved.
    names = {*settings, *(f"code of {name}" for name in settings)} - {*having(Trait.LIFELONG)}
    return max((change["steps"] for change in changes if change["setting"] in names), default=-1)
