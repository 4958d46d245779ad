"""What a user's code sees of a run while it trains, and what it may change."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from axiomrl.errors import SettingsError
from axiomrl.experiment.live_run import LiveRun
from axiomrl.shared.counters import RECENT_EPISODES, Tally, add_to_tally, has_crossed
from axiomrl.storage.evaluations import score_of
from axiomrl.usercode.importing import import_object

Metrics = dict[str, Any]


class Callback:
    """Override any of these. They are called in the process and thread that called `train`.

    Set `every_steps` to have `on_steps` called, and `every_episodes` for `on_episodes`.
    """

    every_steps: int | None = None
    every_episodes: int | None = None

    def on_start(self, run: LiveRun) -> None:
        """Before any env is made, also when a run resumes."""

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        """With each line of metrics.jsonl."""

    def on_steps(self, run: LiveRun) -> None:
        """After each update that passes a multiple of `every_steps`."""

    def on_episodes(self, run: LiveRun, episodes: Metrics) -> None:
        """Once at least `every_episodes` new ones have ended, with their number and their means.

        The keys are `episodes`, `episode_return`, `episode_length` and `info/KEY`. If this sets an env
        attribute, later calls count only episodes that began after the envs had it.
        """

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


def as_callback(given: Any) -> Callback:
    """From a Callback or a function, or the import path of either or of a Callback class."""
    found = import_object(given) if isinstance(given, str) else given
    if isinstance(given, str) and isinstance(found, type) and issubclass(found, Callback):
        found = found()
    if isinstance(found, type) or not (isinstance(found, Callback) or callable(found)):
        raise SettingsError("each callback must be a function, or an instance of axiomrl.Callback")
    return found if isinstance(found, Callback) else Reports(found)


class Triggers:
    """Counts the steps and the episodes for one callback."""

    def __init__(self, callback: Callback, steps: int) -> None:
        self._callback, self._steps = callback, steps
        self._tally: Tally = {}
        self._oldest = 0  # the number of the env attribute that an episode must have begun with

    @staticmethod
    def are_needed(callback: Callback) -> bool:
        """Raises SettingsError for a hook that would never be called."""
        needed = False
        for unit in ("steps", "episodes"):
            every, hook = getattr(callback, f"every_{unit}"), f"on_{unit}"
            if getattr(type(callback), hook) is not getattr(Callback, hook):
                needed = True
                if not isinstance(every, int | float) or not every >= 1:
                    raise SettingsError(
                        f"{type(callback).__name__} has {hook}, so its every_{unit} must be 1 or more"
                    )
        return needed

    def __call__(self, run: LiveRun, tallies: dict[int, Tally]) -> None:
        """After an update."""
        callback, before, self._steps = self._callback, self._steps, run.steps
        if has_crossed(before, run.steps, callback.every_steps):
            callback.on_steps(run)
        for began, tally in tallies.items():
            add_to_tally(self._tally, tally if began >= self._oldest else {})
        ended = self._tally.get("episode_return", (0, 0))[1]
        if callback.every_episodes and ended >= callback.every_episodes:
            means = {name: total / count for name, (total, count) in self._tally.items()}
            self._tally, newest = {}, run._commands.newest
            callback.on_episodes(run, {"episodes": ended, **means})
            self._oldest = run._commands.newest if run._commands.newest > newest else self._oldest


class StopAtScore(Callback):
    """What `--eval-target` does."""

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        metric = run.config.eval_metric
        if score_of(result, metric) >= score_of({metric.removeprefix("-"): run.config.eval_target}, metric):
            run.stop()


class StopAtReturn(Callback):
    """What `--target-return` does."""

    def __init__(self, target: float) -> None:
        self._target = target

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        counts = not run.config.eval_every and metrics["episodes"] >= RECENT_EPISODES
        if counts and metrics["episode_return"] >= self._target:
            run.stop()

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        if result["mean_return"] >= self._target:
            run.stop()
