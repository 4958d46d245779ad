"""A run's outcome, as `train` returns it and summary.json holds it, and its profile."""

import json
import logging
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path
from typing import Any, Literal

from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.folder import RunFolder, read_lines, write_atomically
from axiomrl.storage.migrations import FORMAT_VERSION

log = logging.getLogger(__name__)
WIDTH, HEIGHT, MOST_POINTS = 480, 140, 400


@dataclass(frozen=True)
class Run:
    """How a run stands: its folder, and the fields of its summary.json. It goes wherever a path does.

    Attributes:
        dir: Its folder.
        status: How its latest start ended.
        steps: Agent steps, over all starts.
        gradient_steps: Over all starts.
        seconds: Of training, over all starts.
        episode_return: The mean of each env's latest training episodes, or None until each has ended one.
        restarts: Recoveries from faults in its latest start.
        learners: Learner processes in that start.
        node_steps: The steps that each machine sampled.
    """

    dir: Path
    status: Literal["finished", "interrupted", "failed"] = "failed"
    steps: int = 0
    gradient_steps: int = 0
    seconds: float = 0.0
    episode_return: float | None = None
    restarts: int = 0
    learners: int = 1
    node_steps: dict[str, int] = field(default_factory=dict)  # those of this machine are under "local"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of its metrics.jsonl, which `pandas.DataFrame` takes."""
        return read_lines(RunFolder(self.dir).metrics)

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """The lines of its evaluations.jsonl."""
        return read_lines(RunFolder(self.dir).evaluations)

    def _repr_html_(self) -> str:
        caption = f"{self.dir.name}: {self.status} at {self.steps:,} steps, in {self.seconds:,.0f} s"
        return curve_html(caption, self.metrics)

    def __fspath__(self) -> str:
        return str(self.dir)


def standing_at(folder: RunFolder, checkpoint: Checkpoint | None) -> Run:
    """The run as it stands at that checkpoint. Its status is `failed` until a start gets further."""
    return Run(folder.path, **checkpoint.counters.totals._asdict() if checkpoint else {})


def write_summary(run: Run, folder: RunFolder) -> None:
    """Writes summary.json. `folder` may be another path to the run's folder."""
    summary = {"format_version": FORMAT_VERSION} | asdict(run)
    del summary["dir"]
    _write_if_possible(folder.summary, json.dumps(summary, indent=2))


def write_trace(folder: RunFolder, trace: dict[str, Any]) -> None:
    """Writes profile.json, and says how to open it."""
    _write_if_possible(folder.profile, json.dumps(trace))
    log.info("Open %s in Perfetto to see what each process did.", folder.profile.resolve())


def _write_if_possible(file: Path, text: str) -> None:
    try:
        write_atomically(file, text.encode() + b"\n")
    except OSError as error:
        log.warning("Could not write %s: %s.", file.name, error.strerror)


def curve_html(caption: str, lines: list[dict[str, Any]]) -> str:
    """The caption, over the episode return of those lines of metrics against their steps."""
    known = (line for line in lines if line.get("episode_return") is not None)
    points = [(line["steps"], line["episode_return"]) for line in known]
    if not points:
        return f"<div>{escape(caption)}</div>"
    points = points[:: -(1 + len(points) // MOST_POINTS)][::-1]  # fewer, with the last among them
    last = points[-1][0]
    low, high = min(y for _, y in points), max(y for _, y in points)
    drawn = [
        f"{WIDTH * x / (last or 1):.1f},{HEIGHT * (high - y) / (high - low or 1):.1f}" for x, y in points
    ]
    return (
        f'<div>{escape(caption)}</div><svg role="img" aria-label="Episode return against steps" '
        f'width="{WIDTH + 90}" height="{HEIGHT + 35}" viewBox="-80 -10 {WIDTH + 90} {HEIGHT + 35}" '
        'font-size="12" fill="currentColor" text-anchor="end">'
        f'<path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="gray"/>'
        f'<polyline points="{drawn[0]} {" ".join(drawn)}" fill="none" stroke="#0072B2" stroke-width="2" '
        f'stroke-linecap="round"/><text x="-6" y="4">{high:,.4g}</text>'
        f'<text x="-6" y="{HEIGHT}">{low:,.4g}</text>'
        f'<text x="{WIDTH}" y="{HEIGHT + 18}">{last:,} steps</text></svg>'
    )
