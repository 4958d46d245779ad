"""What components tell each other, and the runner. Data stays in the slots; only these travel."""

import traceback
from dataclasses import dataclass
from typing import Any, NamedTuple

from axiomrl.envs.adapters.episodes import Played
from axiomrl.errors import EnvError, RunError, SettingsError
from axiomrl.shared.counters import EpisodeSummary, Totals

MAX_TRACEBACK_CHARS = 16_000
WORKER_REBUILT = "The worker was rebuilt."
PIPELINE_REBUILT = "The pipeline is being rebuilt from the newest checkpoint."

# From a worker to inference: a group, the number of its slot, and the row that needs its actions.
# A plain tuple, since a named one takes ten times as long to make.
Request = tuple[int, int, int]


class Origin(NamedTuple):
    """Where a slot came from, if it was filled on another machine."""

    node: str
    steps: int
    mean_version: float


class FullSlot(NamedTuple):
    """From a worker to the learner: this slot of this group is full."""

    group: int
    number: int
    episodes: EpisodeSummary
    origin: Origin | None = None


@dataclass(frozen=True)
class Started:
    """The learner has loaded a checkpoint. What was reported beyond its steps no longer counts."""

    totals: Totals


@dataclass(frozen=True)
class Rebuilding:
    """A new pipeline is about to start from the newest checkpoint. None of its envs is built yet."""


@dataclass(frozen=True)
class Report:
    totals: Totals
    metrics: dict[str, Any]  # one line of metrics.jsonl


@dataclass(frozen=True)
class Updated:
    """The learner has made an update. It says so only if a callback counts steps or episodes."""

    steps: int
    episodes: list[EpisodeSummary]  # that ended in its batch


@dataclass(frozen=True)
class Saved:
    steps: int


@dataclass(frozen=True)
class Evaluated:
    """The learner has played these episodes on its simulator, with the checkpoint of these steps."""

    steps: int
    episodes: Played


@dataclass(frozen=True)
class Finished:
    """The learner has saved, and ends."""


@dataclass(frozen=True)
class Fault:
    """Something failed. `remedy` says how the run can go on; without one it cannot."""

    cause: str
    remedy: str = ""
    trace: str = ""
    who: str = ""  # the env that raised, if one did
    kind: str = ""  # the class of its exception

    @property
    def in_full(self) -> str:
        """The cause, and then the traceback."""
        return f"{self.cause}\n{self.trace}"

    @property
    def ends_a_process(self) -> bool:
        """Whether its remedy is to replace a worker, or the whole pipeline."""
        return self.remedy in (WORKER_REBUILT, PIPELINE_REBUILT)

    @classmethod
    def of(cls, what_happened: str, error: BaseException, remedy: str = "") -> "Fault":
        """The fault of an exception, unless it carries one already."""
        if isinstance(error, FaultError):
            return error.fault
        if isinstance(error, EnvError | SettingsError):  # its message says all, and nothing would mend it
            return cls(str(error))
        cause = f"{what_happened}: {type(error).__name__}: {str(error)[:1000]}"
        return cls(cause, remedy, "".join(traceback.format_exception(error))[-MAX_TRACEBACK_CHARS:])


class FaultError(RunError):
    """Carries a fault out of the code that found it, to whoever reports it."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.in_full)
        self.fault = fault


News = Rebuilding | Started | Updated | Report | Saved | Evaluated
Event = News | Finished | Fault
