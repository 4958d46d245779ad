"""One start of a run, from its settings to its summary."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

from axiomrl.config.code_paths import code_paths
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.experiment.callback_state import CallbackState
from axiomrl.experiment.callbacks import (
    Callback,
    OnReport,
    StopAtTarget,
    Triggers,
    as_callback,
    counted_units,
)
from axiomrl.experiment.live_run import LiveRun
from axiomrl.experiment.named_metrics import check_named_metrics
from axiomrl.experiment.playing.evaluator import Evaluator, in_brief
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.runtime.processes.standby import Spare
from axiomrl.runtime.runner import Runner
from axiomrl.shared.commands import CommandBox
from axiomrl.shared.messages import Evaluated, News, Rebuilding, Report, Started, Updated
from axiomrl.shared.stop_signals import Interruption, StuckError
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.evaluations import Evaluations, as_scalars
from axiomrl.storage.folder import RunFolder, read_lines, status_of, write_atomically
from axiomrl.storage.metrics import MetricsLog
from axiomrl.storage.summary import Run, standing_at, write_summary, write_trace
from axiomrl.storage.videos import Videos
from axiomrl.usercode.fingerprints import describe_code

log = logging.getLogger(__name__)

EVALUATION_POLL_SECONDS = 0.05


class Training(ExitStack):
    """Sets a run up, and locks its folder until the `with` block ends. `spare` may become the learner."""

    def __init__(self, given: Config, spare: Spare | None = None) -> None:
        super().__init__()
        with ExitStack() as cleanup:
            self.setup = setup = set_up(given, cleanup)
            self.push(cleanup.pop_all())
        self.config = config = setup.job.config
        self._prepared = spare if setup.simulator is None and not config.serial else setup.simulator
        if spare and spare is not self._prepared:
            spare.close()
        self._hold = setup.hold
        self.interruption = Interruption()
        self.latest = replace(standing_at(RunFolder(self._hold.path), setup.start), learners=config.learners)
        self._saved_steps = self._told_steps = self.latest.steps  # callbacks know of `_told_steps`
        self._metrics = self.enter_context(closing(MetricsLog(self._hold.folder)))
        self._videos = Videos(self._hold.folder)
        self._evaluator = (
            Evaluator(setup.job, self.latest.steps) if config.eval_every or config.video_every else None
        )
        if self._evaluator:
            self.callback(self._evaluator.close)
        self._runner: Runner | None = None

        self._box = CommandBox()
        self._logged: dict[str, Any] = {}  # by callbacks, and not yet written
        self._live = LiveRun(config, self._box, self._logged, self._prompt_envs)
        self._state = CallbackState(
            self._hold.folder, self._live, self._box, self.latest.steps, setup.steered
        )
        self._wandb = [load_feature("wandb")()] if config.wandb else []
        self._callbacks: list[Callback] = []
        self._triggers: dict[int, Triggers] = {}  # by the ids of their callbacks
        self._error: Exception | None = None

    def describe_code(self, callbacks: list[Any]) -> None:
        """Stores fingerprints of a new run's Python objects, by which runs can be told apart."""
        if not self.latest.steps and (described := describe_code(code_paths(self.config), callbacks)):
            with suppress(OSError):
                write_atomically(self._hold.folder.code, json.dumps(described, indent=1).encode())

    def run(self, *callbacks: Callback | OnReport) -> Run:
        """Trains, and writes the summary however that ends."""
        given = [*map(as_callback, callbacks)]
        self._callbacks = [*self._wandb, *self.setup.callbacks, StopAtTarget(), *given]
        self._state.adopt([*self.setup.callbacks, *given])
        self._count_from(self.latest.steps)
        self._box.change(follows_updates=bool(self._triggers))
        with self.interruption.listening(self.config.serial, self._ask_to_stop):
            try:
                self._tell("on_start")
                self._state.note_start()
                with suppress(StuckError):
                    self._train()
                self._error = self._error or self._live._missing_attribute()
                if not self._error:
                    self._check_named_metrics()
                    self._warn_if_nothing_was_learned()
                    self._update(status="interrupted" if self.interruption() else "finished")
            finally:
                self._write_outcome()
                self._log_last_evaluations()
                self._tell("on_end")
                self._metrics.amend(self._take_logged())
                if self._runner and self._told_steps > self.setup.start.counters.steps and self._is_in_step():
                    self._state.save(self._told_steps)
        if self._error:
            raise self._error
        return self.latest

    def _check_named_metrics(self) -> None:
        """Raises if a metric that a setting names never appeared. A failed run is checked again."""
        setup = self.setup
        if not self.interruption() and (setup.planned or status_of(self._hold.folder) == "failed"):
            before = setup.start.counters.episodes.count if setup.planned else 0
            check_named_metrics(self.config, replace(self.latest, dir=self._hold.path), before)

    def _warn_if_nothing_was_learned(self) -> None:
        """A replay algorithm only collects at first, and a short run can end before it does more."""
        start, config = self.setup.start.counters, self.config
        if (
            self.latest.steps > start.steps
            and self.latest.gradient_steps == start.gradient_steps
            and self.setup.job.algorithm.learns_from == "replay"
            and not self.interruption()
        ):
            log.warning(
                "Nothing was learned in these %s steps: %s makes its first gradient step once its replay "
                "holds --learning-starts %s. Train for longer, or lower that.",
                f"{self.latest.steps - start.steps:,}",
                config.algo,
                f"{config.learning_starts:,}",
            )

    def _ask_to_stop(self) -> None:
        if self._runner:
            self._runner.ask_to_stop()

    def _prompt_envs(self) -> bool:
        return self._runner is not None and self._runner.prompt_envs()

    def _update(self, **fields: Any) -> None:
        self.latest = replace(self.latest, **fields)

    def _write_outcome(self) -> None:
        runner, folder = self._runner, self._hold.folder
        self._update(dir=self._hold.path, restarts=runner.recoveries.count if runner else 0)
        self._live.status = self.latest.status
        if self.setup.planned or status_of(folder) != "finished":
            write_summary(self.latest, folder)
        if runner and runner.trace:
            write_trace(folder, runner.trace)

    def _train(self) -> None:
        setup = self.setup
        if setup.planned:
            self._retell_evaluations()
            if not self.latest.steps:
                self._state.save(0)
            start = (self.latest.steps, self._box, self._prepared)
            self._runner = Runner(setup.planned, setup.job, self._observe, self._should_stop, *start)
            self._runner.run()
        if self._evaluator and not (self.interruption() or self._error):
            self._evaluator.offer(self.latest.steps, last=True)
            if not setup.planned and status_of(self._hold.folder) != "finished":
                self._metrics.continue_from(self.latest.steps)  # as a learner's start would have
            if self.config.video_every and (waiting := len(self._videos.waiting())) > 1:
                log.info("%d videos are left to film. Ctrl-C leaves them for a resume.", waiting)
            while self._evaluator.busy and not self.interruption():
                self._take_evaluations()
                time.sleep(EVALUATION_POLL_SECONDS)
            self._take_evaluations()

    def _should_stop(self) -> bool:
        """The runner calls this many times a second, so it also notices if the run's folder was deleted."""
        if self._hold.rescue():
            self._metrics.continue_from(self.latest.steps)
        return self.interruption() or self._live.stopping or bool(self._live._missing_attribute())

    def _observe(self, event: News) -> None:
        if isinstance(event, Rebuilding):
            self._go_back()
        elif isinstance(event, Started):
            self._start_from(event.totals.steps)
            self._update(**event.totals._asdict())
        elif isinstance(event, Report):
            self._report(event)
        elif isinstance(event, Updated):
            self._live.steps = self._told_steps = event.steps
            for callback in self._callbacks.copy():
                if triggers := self._triggers.get(id(callback)):
                    self._call(callback, triggers, event.episodes)
        elif isinstance(event, Evaluated):
            assert self._evaluator
            self._evaluator.record(event.steps, event.episodes)
        else:
            self._note_checkpoint(event.steps)
        self._take_evaluations()

    def _note_checkpoint(self, steps: int) -> None:
        self._saved_steps = self._told_steps = steps
        if self._evaluator:
            self._evaluator.offer(steps)
        self._state.save(steps)  # at once, since on_checkpoint may take long, or copy the folder
        self._tell("on_checkpoint", Checkpoints(RunFolder(self._hold.path)).of_step(steps))
        self._state.save(steps)

    def _is_in_step(self) -> bool:
        """Whether the callbacks have been told of everything up to a checkpoint, and of nothing beyond."""
        return Checkpoints(self._hold.folder).of_step(self._told_steps).exists()

    def _go_back(self) -> None:
        """Takes the callbacks back to the checkpoint that a new pipeline starts from, as a resume would."""
        self._take_evaluations()
        try:
            checkpoint = Checkpoints(self._hold.folder).newest(set_damaged_aside=True)
        except SettingsError:  # the new learner will report the bad checkpoint
            return
        steps = checkpoint.counters.steps
        self._update(**checkpoint.counters.totals._asdict())
        self._count_from(steps)
        if steps < self._told_steps:
            self._saved_steps = self._told_steps = steps
            self._state.go_back_to(steps)
            self._retell_evaluations()
        elif steps > self._saved_steps:  # its learner ended before it could say so
            self._note_checkpoint(steps)

    def _count_from(self, steps: int) -> None:
        for callback in filter(counted_units, self._callbacks):
            self._triggers[id(callback)] = Triggers(callback, steps, self._box, len(self.config.tasks))

    def _retell_evaluations(self) -> None:
        """A checkpoint's evaluation comes after it, so the callbacks' state at a checkpoint may lack some."""
        told = self._state.evaluated
        self._state.evaluated = told or 0
        for result in read_lines(self._hold.folder.evaluations):
            if result["steps"] <= self.latest.steps:
                self._state.evaluated = max(self._state.evaluated, result["steps"])
                for callback in self._callbacks.copy() if told is not None and result["steps"] > told else ():
                    if callback not in self._wandb:
                        self._call(callback, callback.on_evaluation, result)

    def _start_from(self, steps: int) -> None:
        """Takes the metrics and the evaluations back to the checkpoint that the learner has loaded."""
        self._metrics.continue_from(steps)
        with suppress(OSError):  # a full disk is named by the metrics
            Evaluations(self._hold.folder, self.setup.job.changes, self.config.eval_metric).go_back_to(steps)
            self._videos.go_back_to(steps)
        if self._evaluator:
            self._evaluator.start_from(steps)

    def _take_evaluations(self) -> None:
        for result in self._evaluator.results() if self._evaluator and not self.interruption() else ():
            log.info("Evaluation at step %s: %s.", f"{result['steps']:,}", in_brief(result, self.config))
            self._metrics.add_scalars(int(result["steps"]), as_scalars(result))
            if self.config.is_offline:
                self._update(episode_return=result["mean_return"])
            self._state.evaluated = max(self._state.evaluated or 0, int(result["steps"]))
            self._tell("on_evaluation", result)
        if self.config.video_every and not self.interruption():
            self._log_videos()

    def _log_videos(self) -> None:
        with suppress(OSError):  # the folder was deleted
            for video, record in self._videos.take_new():
                self._metrics.add_record(record)
                for wandb in self._wandb:
                    self._call(wandb, wandb.on_video, video)

    def _log_last_evaluations(self) -> None:
        """Logs those that ended while the run was stopping. A resume tells the callbacks of them."""
        for result in self._evaluator.stop() if self._evaluator else ():
            self._metrics.add_scalars(int(result["steps"]), as_scalars(result))
            for wandb in self._wandb:
                self._call(wandb, wandb.on_evaluation, result)

    def _report(self, report: Report) -> None:
        """What a callback logs goes into the report's line, and on to the callbacks after it."""
        totals, metrics = report.totals._asdict(), report.metrics
        if self.config.is_offline:  # it has no episodes but those of its evaluations
            totals["episode_return"] = metrics["episode_return"] = self.latest.episode_return
        try:
            self._live._reserve(metrics)
        except ValueError as error:
            self._error = self._error or error
            self._live.stop()
        metrics.update(self._take_logged())
        self._metrics.write(metrics)
        self._update(**totals)
        self._told_steps = self.latest.steps
        self._live.steps, self._live.dir = self.latest.steps, self._hold.path
        for callback in sorted(self._callbacks, key=self._wandb.count):  # which must see all that is logged
            self._call(callback, callback.on_report, metrics)
            metrics.update(logged := self._take_logged())
            self._metrics.amend(logged)

    def _take_logged(self) -> dict[str, Any]:
        return {name: self._logged.pop(name) for name in list(self._logged)}

    def _tell(self, hook: str, *what: Any) -> None:
        self._live.steps, self._live.dir = self.latest.steps, self._hold.path
        for callback in self._callbacks.copy():
            self._call(callback, getattr(callback, hook), *what)

    def _call(self, callback: Callback, hook: Callable[..., object], *what: Any) -> None:
        """The first exception stops the run, and is raised once that is saved."""
        try:
            with self._state.watching(callback), self.interruption.in_callback():
                hook(self._live, *what)
        except StuckError:
            log.warning("Leaving out a callback that holds the stop up.")
            self._callbacks.remove(callback)
        except Exception as error:
            self._error = self._error or error
            self._live.stop()
