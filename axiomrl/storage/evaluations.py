"""A run's evaluations, and the best.pt that they choose."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from axiomrl.shared.task_scores import OVER_COST_LIMIT, is_no_worse, score_of
from axiomrl.storage.changes import Change, task_began
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.folder import RunFolder, parsed_line, queued_checkpoints, read_lines, write_atomically
from axiomrl.storage.hub import local_path

Result = dict[str, float]


def as_scalars(result: Result) -> Result:
    """What TensorBoard and W&B show of an evaluation: every number that it measured."""
    further = [name for name in result if name not in ("steps", "seconds", "task_began", "mean_return")]
    return {"eval_return": result["mean_return"]} | {f"eval/{name}": float(result[name]) for name in further}


def returns_by_way(run: str | Path, steps: int) -> Result:
    """How the checkpoint of these steps scored each way, and which counted. Empty unless both were played.

    `run` is a run's folder, or one of its checkpoint files.
    """
    path = local_path(run).absolute()
    lines = read_lines(RunFolder(path.parent.parent if path.is_file() else path).evaluations)
    line: dict[str, Any] = next((line for line in reversed(lines) if line["steps"] == steps), {})
    names = ("stochastic", "greedy_return", "sampled_return")
    found = {name: line[name] for name in names if isinstance(line.get(name), int | float)}
    return found if "stochastic" in found and "sampled_return" in found else {}


class Evaluations:
    """Only the scores on the run's present task count. After a change of it, a line says `task_began`."""

    def __init__(self, folder: RunFolder, changes: Sequence[Change], metric: str = "mean_return") -> None:
        self._metric = metric
        self._folder = folder
        self._task_began = task_began(changes, evaluated=True)
        self.checkpoints = Checkpoints(folder)
        self._scores: dict[int, float] = {}
        self._lines: dict[int, Result] = {}  # that those scores are of
        self._last_read = 0, b""  # the offset and the content of the last whole line that `scores` has read

    def scores(self) -> dict[int, float]:
        """The score of each checkpoint that was evaluated on the present task, by its steps.

        It reads only the lines that are new, unless the file was rewritten.
        """
        if not self._folder.evaluations.exists():
            return {}
        with self._folder.evaluations.open("rb") as file:
            file.seek(self._last_read[0])
            if file.read(len(self._last_read[1])) != self._last_read[1]:
                self._scores, self._last_read = {}, (file.seek(0), b"")
            while (content := file.readline()).endswith(b"\n"):
                self._last_read = file.tell() - len(content), content
                line = parsed_line(content) or {}
                if "mean_return" in line and line.get("task_began", -1) == self._task_began:
                    self._scores[line["steps"]] = score_of(line, self._metric)
                    self._lines[line["steps"]] = line
        return self._scores

    def waiting(self) -> list[Path]:
        """The copies of the checkpoints that are still to be evaluated, the oldest first."""
        return queued_checkpoints(self._folder.unevaluated)

    def enqueue(self, steps: int, checkpoint: Path) -> None:
        """Copies a checkpoint to wait for its evaluation, unless it has a score already."""
        if steps not in self.scores():
            self._folder.unevaluated.mkdir(exist_ok=True)
            write_atomically(self._folder.unevaluated / f"{steps}.pt", checkpoint.read_bytes())

    def add(self, result: Result) -> None:
        """Appends a line. If a kill or a full disk tore the one before, that stays on a line of its own."""
        line = result | ({"task_began": self._task_began} if self._task_began >= 0 else {})
        with self._folder.evaluations.open("ab+") as file:
            file.seek(max(0, file.tell() - 1))
            gap = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(gap + json.dumps(line).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())  # before best.pt goes by it

    def keep_if_best(self, steps: int, content: bytes) -> None:
        """Makes that checkpoint best.pt, unless best.pt has a higher score, or it breaks the cost limit."""
        scores = self.scores()
        best = self.checkpoints.read_best()
        if best and best.counters.steps not in scores:
            self.checkpoints.retire_best(best, "has no evaluation to compare")
        rival = self._lines[best.counters.steps] if best and best.counters.steps in scores else {}
        if self._lines[steps].get(OVER_COST_LIMIT):
            if best and rival.get(OVER_COST_LIMIT):
                self.checkpoints.retire_best(best, "breaks the cost limit")
        elif is_no_worse(self._lines[steps], rival, self._metric):
            if best and steps > self._task_began >= best.counters.steps:
                self.checkpoints.retire_best(best, "is from before the task changed")
            write_atomically(self.checkpoints.best, content)

    def go_back_to(self, steps: int) -> None:
        """Sets aside what lies beyond the checkpoint that a run goes on from."""
        lines = read_lines(self._folder.evaluations)
        kept = [line for line in lines if max(line["steps"], line.get("task_began", 0)) <= steps]
        if len(kept) < len(lines):
            self._folder.rewrite_lines(self._folder.evaluations, kept)
        for file in self.waiting():
            if int(file.stem) > steps:
                self._folder.discarded.mkdir(exist_ok=True)
                file.replace(self._folder.discarded / f"step-{file.name}")
        if (best := self.checkpoints.read_best()) and best.counters.steps > steps:
            self.checkpoints.retire_best(best, f"lies beyond step {steps:,}")
            scores = self.scores()
            score, _, stand_in = max(
                (scores.get(at, -math.inf), at, path) for at, path in self.checkpoints.numbered()
            )
            if score > -math.inf or not best.config.cost_key:
                write_atomically(self.checkpoints.best, stand_in.read_bytes())
