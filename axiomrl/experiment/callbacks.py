"""The hooks through which code follows a run, and the callbacks that are built in."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.live_run import LiveRun
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.counters import RECENT_EPISODES, EpisodeSummary, has_crossed
from axiomrl.shared.recent import FreshEpisodes
from axiomrl.shared.task_scores import MOST_TASKS, TOO_MANY_TASKS, score_of
from axiomrl.storage.folder import RunFolder, read_lines
from axiomrl.storage.summary import curve_html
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

        The keys are `episodes`, `episode_return`, `episode_length` and `info/KEY`, and each task's own after
        `task/NAME/`. Each env weighs the same, so the first call waits until every env has ended an episode.
        If this sets an env attribute, later calls count only episodes that began after the envs had it.
        """

    def on_checkpoint(self, run: LiveRun, path: Path) -> None:
        """Copy the file if you want to keep it: later ones replace it."""

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        """With each line of evaluations.jsonl."""

    def on_end(self, run: LiveRun) -> None:
        """However the run ended."""


OnReport = Callable[[LiveRun, Metrics], object]


def as_callback(given: Any) -> Callback:
    """Takes a Callback or a function, or the import path of either or of a Callback class."""
    found = import_object(given) if isinstance(given, str) else given
    if isinstance(given, str) and isinstance(found, type) and issubclass(found, Callback):
        found = found()
    if isinstance(found, type) or not (isinstance(found, Callback) or callable(found)):
        raise SettingsError("each callback must be a function, or an instance of axiomrl.Callback")
    if not isinstance(found, Callback):
        return Reports(found)
    for unit in counted_units(found):
        every = getattr(found, f"every_{unit}")
        if not isinstance(every, int | float) or not every >= 1:  # the hook would never be called
            raise SettingsError(
                f"{type(found).__name__} has on_{unit}, so its every_{unit} must be 1 or more"
            )
    return found


def counted_units(callback: Callback) -> list[str]:
    """Returns `steps`, `episodes`, both or neither, by the hooks that the callback overrides."""
    hooks = {"steps": Callback.on_steps, "episodes": Callback.on_episodes}
    return [unit for unit, hook in hooks.items() if getattr(type(callback), hook.__name__) is not hook]


class Triggers:
    """Counts the steps and the episodes for one callback. It is called after each update."""

    def __init__(self, callback: Callback, steps: int, box: CommandBox, given_tasks: int) -> None:
        self._callback, self._steps, self._box = callback, steps, box
        self._episodes = FreshEpisodes(given_tasks)

    def __call__(self, run: LiveRun, ended: list[EpisodeSummary]) -> None:
        callback = self._callback
        before, self._steps = self._steps, run.steps
        if has_crossed(before, run.steps, callback.every_steps):
            callback.on_steps(run)
        if callback.every_episodes and (episodes := self._episodes.take(ended, callback.every_episodes)):
            newest = self._box.commands.newest
            callback.on_episodes(run, episodes)
            if self._box.commands.newest > newest:
                self._episodes.start_with(self._box.commands.newest)


class Reports(Callback):
    """A plain function as a callback."""

    def __init__(self, function: OnReport) -> None:
        self.function = function

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        self.function(run, metrics)


class StopAtTarget(Callback):
    """What `--target-return` and `--eval-target` do."""

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        if run.config.eval_every or run.config.target_return is None:
            return
        if TOO_MANY_TASKS in metrics:
            raise RunError(
                f"every task must reach --target-return, but the env names over {MOST_TASKS} tasks, which is "
                "more than training follows. Add --eval-every, so that evaluations decide, or rename the "
                "env's task, task_name or task_id to go by one mean. The run is saved."
            )
        if metrics["episodes"] >= RECENT_EPISODES:
            self._check_return(run, metrics, "episode_return")

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        self._check_return(run, result, "mean_return")
        metric, target = run.config.eval_metric, run.config.eval_target
        wanted = {metric.removeprefix("-"): target}
        if target is not None and score_of(result, metric) >= score_of(wanted, metric):
            run.stop()

    def _check_return(self, run: LiveRun, line: Metrics, metric: str) -> None:
        target = run.config.target_return
        if target is not None and score_of(line, metric, run.config.tasks) >= target:
            run.stop()


class NotebookProgress(Callback):
    """Keeps one output of a Jupyter cell up to date."""

    @staticmethod
    def is_possible() -> bool:
        """Whether this process is a notebook's kernel."""
        return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")

    def on_start(self, run: LiveRun) -> None:
        self._lines = [line for line in read_lines(RunFolder(run.dir).metrics) if line["steps"] <= run.steps]
        self._output = sys.modules["IPython"].display.DisplayHandle()
        self._show("Starting...", is_update=False)

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        self._lines.append({name: metrics[name] for name in ("steps", "episode_return")})
        score = "-" if metrics["episode_return"] is None else f"{metrics['episode_return']:,.2f}"
        speed = f"{metrics['steps_per_second']:,.0f} steps/s"
        self._show(f"{run.steps:,} of {run.config.total_steps:,} steps | return {score} | {speed}")

    def on_end(self, run: LiveRun) -> None:
        self._show(f"{run.status.capitalize()} at {run.steps:,} steps, in {run.dir}")

    def _show(self, text: str, is_update: bool = True) -> None:
        content = {"text/plain": text, "text/html": curve_html(text, self._lines)}
        self._output.display(content, raw=True, update=is_update)
