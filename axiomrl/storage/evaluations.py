"""A run's evaluations, and the best.pt that they choose."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from axiomrl.storage.changes import Change, task_began
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.folder import RunFolder, read_lines, write_atomically, write_lines

Result = dict[str, float]


def score_of(result: Mapping[str, Any], metric: str) -> float:
    """Higher is better, so a metric with a - before it is negated. One that is missing is the worst."""
    value = result.get(metric.removeprefix("-"))
    return -math.inf if value is None else -value if metric.startswith("-") else value


class Evaluations:
    """Only the scores on the run's present task count. After a change of it, a line says `task_began`."""

    def __init__(self, folder: RunFolder, changes: Sequence[Change], metric: str = "mean_return") -> None:
        self._metric = metric
        self._folder = folder
        self._task_began = task_began(changes, evaluated=True)
        self.checkpoints = Checkpoints(folder)

    def scores(self) -> dict[int, float]:
        """The score of each checkpoint that was evaluated on the present task, by its steps."""
        return {
            line["steps"]: score_of(line, self._metric)
            for line in read_lines(self._folder.evaluations)
            if "mean_return" in line and line.get("task_began", -1) == self._task_began
        }

    def waiting(self) -> list[Path]:
        """The copies of the checkpoints that are still to be evaluated, the oldest first."""
        files = (file for file in self._folder.unevaluated.glob("*.pt") if file.stem.isdigit())
        return sorted(files, key=lambda file: int(file.stem))

    def enqueue(self, steps: int, checkpoint: Path) -> None:
        """Copies a checkpoint to wait for its evaluation, unless it has a score already."""
        if steps not in self.scores():
            self._folder.unevaluated.mkdir(exist_ok=True)
            write_atomically(self._folder.unevaluated / f"{steps}.pt", checkpoint.read_bytes())

    def add(self, result: Result) -> None:
        """Adds a line. The file is rewritten, since its last line may be torn."""
        line = result | ({"task_began": self._task_began} if self._task_began >= 0 else {})
        write_lines(self._folder.evaluations, [*read_lines(self._folder.evaluations), line])

    def keep_if_best(self, steps: int, content: bytes) -> None:
        """Makes that checkpoint best.pt, unless best.pt has a higher score."""
        scores = self.scores()
        best = self.checkpoints.read_best()
        if best and best.counters.steps not in scores:
            self.checkpoints.retire_best(best, "has no evaluation to compare")
        if scores[steps] >= (scores.get(best.counters.steps, -math.inf) if best else -math.inf):
            if best and steps > self._task_began >= best.counters.steps:
                self.checkpoints.retire_best(best, "is from before the task changed")
            write_atomically(self.checkpoints.best, content)

    def go_back_to(self, steps: int) -> None:
        """Sets aside what lies beyond the checkpoint that a run goes on from."""
        lines = read_lines(self._folder.evaluations)
        if beyond := [line for line in lines if max(line["steps"], line.get("task_began", 0)) > steps]:
            self._folder.rewrite_lines(
                self._folder.evaluations, [line for line in lines if line not in beyond]
            )
        for file in self.waiting():
            if int(file.stem) > steps:
                self._folder.discarded.mkdir(exist_ok=True)
                file.replace(self._folder.discarded / f"step-{file.name}")
        if (best := self.checkpoints.read_best()) and best.counters.steps > steps:
            self.checkpoints.retire_best(best, f"lies beyond step {steps:,}")
            scores = self.scores()
            *_, stand_in = max(
                (scores.get(at, -math.inf), at, path) for at, path in self.checkpoints.numbered()
            )
            write_atomically(self.checkpoints.best, stand_in.read_bytes())
