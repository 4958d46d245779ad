"""One start of a run, from its settings to its summary."""

import logging
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.engine.messages import Report, Started
from axiomrl.engine.runner import Runner
from axiomrl.experiment.metrics import MetricsLog
from axiomrl.experiment.setup import set_up
from axiomrl.experiment.signals import Interruption
from axiomrl.experiment.summary import Run, standing_at, write_summary, write_trace

log = logging.getLogger(__name__)

Metrics = dict[str, Any]


def train(config: Config | str | os.PathLike[str] | None = None, **settings: Any) -> Run:
    """Trains until `total_steps` or `max_seconds`, or resumes the run in `run_dir`.

    `config` is a Config, a preset's name or a file; `settings` override it. Raises SettingsError if the run
    cannot start, and RunError if it fails. A stop signal takes its usual effect once the run is saved.
    """
    if not isinstance(config, Config):
        config = Config() if config is None else Config(config=config)
    with Training(config.replace(**settings)) as training:
        run = training.run()
    if training.interruption.signal:
        signal.raise_signal(training.interruption.signal)
    return run


class Training(ExitStack):
    """Holds the run's folder for as long as it is entered."""

    def __init__(self, given: Config) -> None:
        super().__init__()
        with ExitStack() as cleanup:
            self._setup = setup = set_up(given, cleanup)
            self.push(cleanup.pop_all())
        self.config, self.interruption = setup.blueprint.config, Interruption()
        self._metrics = MetricsLog(setup.folder)
        self.callback(self._metrics.close)
        self.latest = standing_at(setup.folder, setup.start)

    def run(self, show: Callable[[Metrics], None] = lambda _: None, enough: Callable[[], bool] = bool) -> Run:
        """`show` is given each report. The run finishes early once `enough` says so."""

        def observe(event: Started | Report) -> None:
            if isinstance(event, Started):
                self._metrics.continue_from(event.steps)
                self.latest = replace(self.latest, **asdict(event))
                return
            self._metrics.write(event.metrics)
            progress = ("steps", "gradient_steps", "seconds", "episode_return")
            self.latest = replace(self.latest, **{name: event.metrics[name] for name in progress})
            show(event.metrics)

        def should_stop() -> bool:
            return self.interruption() or enough()

        runner = Runner(self._setup.blueprint, self._setup.job, observe, should_stop, self.latest.steps)
        with self.interruption.listening(self.config.serial):
            try:
                if self.latest.steps >= self.config.total_steps:
                    log.warning(
                        "This run already has its %s steps; raise --total-steps to go on.",
                        f"{self.config.total_steps:,}",
                    )
                else:
                    runner.run()
                self.latest = replace(
                    self.latest, status="interrupted" if self.interruption() else "finished"
                )
            finally:
                self.latest = replace(self.latest, restarts=runner.restarts)
                write_summary(self.latest)
                if runner.trace:
                    write_trace(self._setup.folder, runner.trace)
        return self.latest
