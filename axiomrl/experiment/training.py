"""One start of a run, from its settings to its summary."""

import json
import logging
import os
import signal
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from axiomrl.config.describing import describe_code
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.experiment.callbacks import Callback, LiveRun, OnReport, Reports, StopAtReturn
from axiomrl.experiment.playing.evaluator import Evaluator
from axiomrl.experiment.preparing.layering import combined
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.experiment.signals import Interruption
from axiomrl.runtime.runner import Runner
from axiomrl.runtime.serial import StuckError
from axiomrl.shared.mailbox import Mailbox
from axiomrl.shared.messages import Evaluated, News, Report, Started
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.evaluations import Evaluations
from axiomrl.storage.folder import RunFolder, status_of, write_atomically
from axiomrl.storage.metrics import MetricsLog
from axiomrl.storage.summary import Run, standing_at, write_summary, write_trace

log = logging.getLogger(__name__)

EVALUATION_POLL_SECONDS = 0.05


def train(
    config: Config | str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback | OnReport] | Callback | OnReport = (),
    **settings: Any,
) -> Run:
    """Trains until `total_steps`, `max_seconds` or `target_return`, or resumes the run in `run_dir`.

    `config` is a Config, a preset's name or a file; `settings` override it. A function among `callbacks` is
    called as `Callback.on_report` is. Raises SettingsError if the run cannot start, and RunError if it fails.
    A stop signal, or an exception in a callback, takes its usual effect once the run is saved.
    """
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if any(isinstance(each, type) or not (isinstance(each, Callback) or callable(each)) for each in listed):
        raise SettingsError("each callback must be a function, or an instance of axiomrl.Callback")
    with Training(combined(config, settings)) as training:
        training.describe_code(listed)
        run = training.run(*listed)
    if training.interruption.signal:
        signal.raise_signal(training.interruption.signal)
    return run


class Training(ExitStack):
    """Holds the run's folder for as long as it is entered."""

    def __init__(self, given: Config) -> None:
        super().__init__()
        with ExitStack() as cleanup:
            self.setup = setup = set_up(given, cleanup)
            self.push(cleanup.pop_all())
        self.config = config = setup.job.config
        self._hold, self.interruption = setup.hold, Interruption()
        self.latest = replace(standing_at(RunFolder(self._hold.path), setup.start), learners=config.learners)
        self._metrics = MetricsLog(self._hold.folder)
        self.callback(self._metrics.close)
        self._evaluator = Evaluator(setup.job, self.latest.steps) if config.eval_every else None
        if self._evaluator:
            self.callback(self._evaluator.close)

        self._env_attributes = Mailbox()
        self._live = LiveRun(self._hold.path, config, self.latest.steps, self._env_attributes)
        self._runner: Runner | None = None
        self._callbacks: list[Callback] = [load_feature("wandb")()] if config.wandb else []
        if config.target_return is not None:
            self._callbacks.append(StopAtReturn(config.target_return))
        self._error: Exception | None = None

    def describe_code(self, callbacks: list[Any]) -> None:
        """Keeps what tells a new run's Python objects from those of other runs."""
        if not self.latest.steps and (described := describe_code(self.config, callbacks)):
            with suppress(OSError):
                write_atomically(self._hold.folder.code, json.dumps(described, indent=1).encode())

    def run(self, *callbacks: Callback | OnReport) -> Run:
        """Trains, and writes the summary however that ends."""
        self._callbacks += [each if isinstance(each, Callback) else Reports(each) for each in callbacks]
        with self.interruption.listening(self.config.serial, self._ask_to_stop):
            try:
                self._tell("on_start")
                with suppress(StuckError):
                    self._train()
                if not self._error:
                    self.latest = replace(
                        self.latest, status="interrupted" if self.interruption() else "finished"
                    )
            finally:
                self._write_outcome()
                self._tell("on_end")
        if self._error:
            raise self._error
        return self.latest

    def _ask_to_stop(self) -> None:
        if self._runner:
            self._runner.ask_to_stop()

    def _write_outcome(self) -> None:
        runner, folder = self._runner, self._hold.folder
        self.latest = replace(
            self.latest, dir=self._hold.path, restarts=runner.recoveries.count if runner else 0
        )
        self._live.status = self.latest.status
        if self.setup.planned or status_of(folder) != "finished":
            write_summary(self.latest, folder)
        if runner and runner.trace:
            write_trace(folder, runner.trace)

    def _train(self) -> None:
        setup = self.setup
        if setup.planned:
            shared = (self.latest.steps, self._env_attributes, setup.simulator)
            self._runner = Runner(setup.planned, setup.job, self._observe, self._should_stop, *shared)
            self._runner.run()
        if self._evaluator and not (self.interruption() or self._error):
            self._evaluator.offer(self.latest.steps, last=True)
            while self._evaluator.busy and not self.interruption():
                self._take_evaluations()
                time.sleep(EVALUATION_POLL_SECONDS)
            self._take_evaluations()

    def _should_stop(self) -> bool:
        """Is asked many times a second, so it also looks after the folder."""
        if self._hold.rescue():
            self._metrics.continue_from(self.latest.steps)
        return self.interruption() or self._live.stopping

    def _observe(self, event: News) -> None:
        if isinstance(event, Started):
            self._start_from(event.totals.steps)
            self.latest = replace(self.latest, **event.totals._asdict())
        elif isinstance(event, Report):
            totals = event.totals
            if self.config.dataset:  # it has no episodes but those of its evaluations
                event.metrics["episode_return"] = self.latest.episode_return
                totals = totals._replace(episode_return=self.latest.episode_return)
            self._metrics.write(event.metrics)
            self.latest = replace(self.latest, **totals._asdict())
            self._tell("on_report", event.metrics)
        elif isinstance(event, Evaluated):
            assert self._evaluator
            self._evaluator.record(event.steps, event.episodes)
        else:
            if self._evaluator:
                self._evaluator.offer(event.steps)
            self._tell("on_checkpoint", Checkpoints(RunFolder(self._hold.path)).of_step(event.steps))
        self._take_evaluations()

    def _start_from(self, steps: int) -> None:
        """Takes the record back to the checkpoint that the learner has loaded."""
        self._metrics.continue_from(steps)
        with suppress(OSError):  # a full disk is named by the metrics
            Evaluations(self._hold.folder, self.setup.job.changes).go_back_to(steps)
        if self._evaluator:
            self._evaluator.start_from(steps)

    def _take_evaluations(self) -> None:
        for result in self._evaluator.results() if self._evaluator and not self.interruption() else ():
            log.info(
                "Evaluation at step %s: return %s.", f"{result['steps']:,}", f"{result['mean_return']:,.2f}"
            )
            self._metrics.add_scalars(int(result["steps"]), {"eval_return": result["mean_return"]})
            if self.config.dataset:
                self.latest = replace(self.latest, episode_return=result["mean_return"])
            self._tell("on_evaluation", result)

    def _tell(self, hook: str, *what: Any) -> None:
        """The first exception stops the run, and is raised once that is saved."""
        self._live.steps, self._live.dir = self.latest.steps, self._hold.path
        for callback in list(self._callbacks):
            try:
                with self.interruption.in_callback():
                    getattr(callback, hook)(self._live, *what)
            except StuckError:
                log.warning("Leaving out a callback that holds the stop up.")
                self._callbacks.remove(callback)
            except Exception as error:
                self._error = self._error or error
                self._live.stop()
