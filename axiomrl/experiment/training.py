"""One start of a run, from its settings to its summary."""

import logging
import os
import signal
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.experiment.callbacks import Callback, LiveRun, OnReport, Reports, StopAtReturn
from axiomrl.experiment.playing.evaluator import Evaluator
from axiomrl.experiment.preparing.layering import combined
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.experiment.signals import Interruption
from axiomrl.runtime.runner import Runner
from axiomrl.shared.mailbox import Mailbox
from axiomrl.shared.messages import Evaluated, News, Report, Started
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
        self.config = config = setup.blueprint.config
        self.interruption = Interruption()
        self.latest = replace(standing_at(setup.folder, setup.start), learners=config.learners)
        self._metrics = MetricsLog(setup.folder)
        self.callback(self._metrics.close)
        self._evaluator = Evaluator(setup.folder, config, self.latest.steps) if config.eval_every else None
        if self._evaluator:
            self.callback(self._evaluator.close)

        env_attributes = Mailbox()
        self._live = LiveRun(setup.folder.path, config, self.latest.steps, env_attributes)
        self._runner = Runner(
            setup.blueprint,
            setup.job,
            self._observe,
            self._should_stop,
            self.latest.steps,
            env_attributes,
            setup.simulator,
        )
        self._callbacks: list[Callback] = [load_feature("wandb")()] if config.wandb else []
        if config.target_return is not None:
            self._callbacks.append(StopAtReturn(config.target_return))
        self._error: Exception | None = None

    def run(self, *callbacks: Callback | OnReport) -> Run:
        self._callbacks += [each if isinstance(each, Callback) else Reports(each) for each in callbacks]
        with self.interruption.listening(self.config.serial):
            try:
                self._tell("on_start")
                self._train()
                if not self._error:
                    self.latest = replace(
                        self.latest, status="interrupted" if self.interruption() else "finished"
                    )
            finally:
                self.latest = replace(self.latest, restarts=self._runner.recoveries.count)
                write_summary(self.latest)
                if self._runner.trace:
                    write_trace(self.setup.folder, self._runner.trace)
                self._tell("on_end")
        if self._error:
            raise self._error
        return self.latest

    def _train(self) -> None:
        if self.latest.steps < self.config.total_steps:
            self._runner.run()
        else:
            steps = f"{self.config.total_steps:,}"
            log.warning("This run already has its %s steps; raise --total-steps to go on.", steps)
        if self._evaluator and not (self.interruption() or self._error):
            self._evaluator.offer(self.latest.steps, last=True)
            while self._evaluator.busy and not self.interruption():
                self._take_evaluations()
                time.sleep(EVALUATION_POLL_SECONDS)
            self._take_evaluations()

    def _should_stop(self) -> bool:
        return self.interruption() or self._live.stopping

    def _observe(self, event: News) -> None:
        if isinstance(event, Started):
            self._metrics.continue_from(event.totals.steps)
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
            self._tell("on_checkpoint", self.setup.job.checkpoints.of_step(event.steps))
        self._take_evaluations()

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
        self._live.steps = self.latest.steps
        for callback in self._callbacks:
            try:
                getattr(callback, hook)(self._live, *what)
            except Exception as error:
                self._error = self._error or error
                self._live.stop()
