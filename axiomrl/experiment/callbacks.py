"""What a user's code sees of a run while it trains, and what it may change."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.shared.counters import RECENT_EPISODES
from axiomrl.shared.mailbox import Mailbox

Metrics = dict[str, Any]


class LiveRun:
    """A run's `dir`, its resolved `config` and its `steps` so far. In `on_end`, `status` is the summary's."""

    def __init__(self, folder: Path, config: Config, steps: int, mailbox: Mailbox) -> None:
        self.dir, self.config, self.steps, self.stopping = folder, config, steps, False
        self.status = "running"
        self._mailbox, self._numbers = mailbox, count()
        self._attributes: dict[str, tuple[int, Any]] = {}

    def stop(self) -> None:
        """Has the run save and finish."""
        self.stopping = True

    def set_env_attr(self, name: str, value: Any) -> None:
        """Sets it on every training env before that env's next rollout, and on any that is rebuilt."""
        attributes = self._attributes | {name: (next(self._numbers), value)}
        self._mailbox.put(attributes)
        self._attributes = attributes


class Callback:
    """Override any of these. They are called in the process and thread that called `train`."""

    def on_start(self, run: LiveRun) -> None:
        """Before any env is made, also when a run resumes."""

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        """With each line of metrics.jsonl."""

    def on_checkpoint(self, run: LiveRun, path: Path) -> None:
        """Copy the file if you want to keep it: later ones replace it."""

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        """With each line of evaluations.jsonl."""

    def on_end(self, run: LiveRun) -> None:
        """However the run ended."""


OnReport = Callable[[LiveRun, Metrics], object]


class Reports(Callback):
    """A plain function as a callback."""

    def __init__(self, function: OnReport) -> None:
        self._function = function

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        self._function(run, metrics)


class StopAtReturn(Callback):
    def __init__(self, target: float) -> None:
        self._target = target

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        counts = not run.config.eval_every and metrics["episodes"] >= RECENT_EPISODES
        if counts and metrics["episode_return"] >= self._target:
            run.stop()

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        if result["mean_return"] >= self._target:
            run.stop()
