"""What a setting's declaration says beyond its type. Every list of settings is derived from these."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Trait(Enum):
    """Goes in a field's annotation. `settings.having` finds the fields that have one."""

    EVERYDAY = auto()  # a plain --help shows it
    TRANSIENT = auto()  # it belongs to one start, and is not stored with the run
    LIFELONG = auto()  # a resume cannot change it
    FOR_TEAMS = auto()  # it is refused for an env with one agent
    MINOR = auto()  # it tells two arms of an experiment apart only where a seed would repeat
    PER_NODE = auto()  # on a cluster, each node works out its own
    OF_ALGORITHMS = auto()  # it has no effect unless the algorithm declares it in `uses`
    FEATURE = auto()  # an algorithm that does not declare it refuses it
    TUNABLE = auto()  # a population may vary it
    HORIZON = auto()  # a population varies 1 - x, and not x
    READ_BY_HOST = auto()  # it stays a plain number when it is steered, since no graph holds it
    SHAPES_REWARDS = auto()  # a saved replay holds rewards as it made them
    CHANGES_TASK = auto()  # scores from before a change of it, or of its code, say nothing after it
    CHANGES_EVALUATION = auto()  # as CHANGES_TASK, for the scores of evaluations alone
    NAMES_CODE = auto()  # a value with a colon is an import path
    NAMES_ENV = auto()  # unless an env family knows that value
    ALWAYS_CODE = auto()  # a value with no colon is an import path too, as module.name
    REACHES_CODE = auto()  # it holds a constructor's arguments, whose text may name a program or be a secret
    FETCHES_CODE = auto()  # what it names may supply code: a dataset its env, a cluster its pickles


@dataclass(frozen=True)
class Unused:
    """A condition on a run's settings under which one of them has no effect. The user is told why."""

    when: Callable[[Any], bool]
    why: str


class Needs:
    """The setting is refused unless one of these others is given."""

    def __init__(self, *settings: str) -> None:
        self.settings = settings


class Excludes:
    """The setting is refused beside any of these others. A keyword gives the reason for that one."""

    USUAL = "docs/features.md says what does"

    def __init__(self, *settings: str, **reasons: str) -> None:
        self.reasons = dict.fromkeys(settings, self.USUAL) | reasons


class Follows:
    """A resume works the setting out afresh if it changes one of these others."""

    def __init__(self, *settings: str) -> None:
        self.settings = frozenset(settings)
