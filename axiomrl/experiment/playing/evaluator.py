"""Evaluates checkpoints beside training, and keeps the best.

Each waits as a copy in the run's `unevaluated` folder, so that neither pruning nor a kill loses it.
"""

import json
import logging
import math
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from axiomrl import linux
from axiomrl.config.settings import Config
from axiomrl.envs.batch import Episode
from axiomrl.experiment.playing.evaluation import Opponent, evaluate, on_evaluation_env, summed_up
from axiomrl.runtime.in_place_evaluation import evaluates_in_learner
from axiomrl.runtime.processes.channels import Inbox, Notices
from axiomrl.runtime.processes.child import as_child, describe_ending
from axiomrl.runtime.processes.fork_server import WORKER_NICENESS
from axiomrl.runtime.processes.spawn import Child, kill_with_descendants
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.shared.counters import has_crossed
from axiomrl.shared.messages import Fault
from axiomrl.storage.checkpoints import Checkpoint, Checkpoints
from axiomrl.storage.folder import RunFolder, read_lines, write_atomically

log = logging.getLogger(__name__)

Result = dict[str, float]
MOST_WAITING = 20


class Evaluator:
    """Works in a process of its own, unless the run is serial, or its learner plays on its own simulator."""

    def __init__(self, folder: RunFolder, config: Config, steps: int) -> None:
        self._folder, self._config, self._offered = folder, config, steps
        self._inbox, self._notices = Inbox(), Notices()
        self._child: Child | None = None
        self._has_skipped = False
        self._recorded: list[Result] = []

    def offer(self, steps: int, last: bool = False) -> None:
        """Takes the checkpoint of these steps, if an evaluation is due."""
        if evaluates_in_learner(self._config) or not (
            last or has_crossed(self._offered, steps, self._config.eval_every)
        ):
            return
        self._offered = steps
        if len(_waiting(self._folder)) >= MOST_WAITING and not last:
            if not self._has_skipped:
                log.warning("Evaluation is behind, so some are skipped. Raise --eval-every to have them all.")
            self._has_skipped = True
        elif steps not in _scores(self._folder):
            try:
                self._folder.unevaluated.mkdir(exist_ok=True)
                content = Checkpoints(self._folder).of_step(steps).read_bytes()
                write_atomically(self._folder.unevaluated / f"{steps}.pt", content)
            except OSError as error:
                log.warning("Skipping the evaluation at step %s: %s.", f"{steps:,}", error)

    def record(self, steps: int, played: list[Episode]) -> None:
        """Takes the episodes that the learner played with the checkpoint of these steps."""
        checkpoints, scores = Checkpoints(self._folder), _scores(self._folder)
        if steps in scores:
            return
        try:
            content = checkpoints.of_step(steps).read_bytes()
            result = summed_up(played, Checkpoint.read(checkpoints.of_step(steps)))
            _append(self._folder, result)
            if result["mean_return"] >= max(scores.values(), default=-math.inf):
                write_atomically(checkpoints.best, content)
        except OSError as error:
            log.warning("Skipping the evaluation at step %s: %s.", f"{steps:,}", error)
        else:
            self._recorded.append(result)

    @property
    def busy(self) -> bool:
        return bool(_waiting(self._folder)) and not evaluates_in_learner(self._config)

    def results(self) -> list[Result]:
        """Those that are new. Also keeps the work going."""
        if evaluates_in_learner(self._config):
            results, self._recorded = self._recorded, []
            return results
        if self._config.serial:
            return self._results_here()
        ended = self._child.process.poll() if self._child else None
        notices = list(self._notices.drain())
        if faults := [each for each in notices if isinstance(each, Fault)]:
            self._give_one_up(faults[0].in_full)
        elif ended is not None:
            self._give_one_up(f"its process {describe_ending(ended)}")
        if self.busy:
            arguments = (self._folder, self._config, self._inbox, self._notices, os.getpid())
            self._child = self._child or Child("evaluator", _serve, arguments, {})
            self._inbox.wake()
        return [each for each in notices if isinstance(each, dict)]

    def close(self) -> None:
        if self._child:
            if self._child.process.poll() is None:
                kill_with_descendants(self._child.process.pid)
            self._child.kill()
        self._child = None
        with suppress(OSError):
            self._folder.unevaluated.rmdir()

    def _results_here(self) -> list[Result]:
        results: list[Result] = []
        while self.busy:
            try:
                with PrivateGlobals(0).active():
                    results.extend(_work_off(self._folder, self._config, id))
            except Exception as error:
                self._give_one_up("".join(traceback.format_exception(error)))
        return results

    def _give_one_up(self, cause: str) -> None:
        for file in _waiting(self._folder)[:1]:
            log.warning("Skipping the evaluation at step %s: %s", f"{int(file.stem):,}", cause)
            file.unlink()
        self.close()


def _serve(folder: RunFolder, config: Config, inbox: Inbox, notices: Notices, runner: int) -> None:
    os.setpgid(0, 0)
    os.nice(WORKER_NICENESS)
    linux.die_with_parent(runner)
    with as_child("the evaluation", notices):
        torch.set_num_threads(1)
        limit = config.start_timeout if config.simulator else config.step_timeout
        while True:
            # An alarm ends this process if the env hangs.
            for result in _work_off(folder, config, lambda _: signal.setitimer(signal.ITIMER_REAL, limit)):
                notices.put_nowait(result)
            signal.alarm(0)
            inbox.receive()


def _work_off(folder: RunFolder, config: Config, beat: Callable[[object], object]) -> Iterator[Result]:
    while waiting := _waiting(folder):
        file, scores = waiting[0], _scores(folder)
        if (steps := int(file.stem)) not in scores:
            checkpoint = replace(Checkpoint.read(file), config=on_evaluation_env(config)).of_member()
            beat(None)
            # Against itself, a policy scores the same however good it is.
            opponent: Opponent = "random" if config.self_play else None
            played = evaluate(
                checkpoint, config.eval_episodes, False, config.seed % 2**32, beat, opponent=opponent
            )
            result = summed_up(played, checkpoint)
            _append(folder, result)
            scores[steps] = result["mean_return"]
            yield result
        if scores[steps] >= max(scores.values()):
            file.replace(Checkpoints(folder).best)
        else:
            file.unlink()


def _append(folder: RunFolder, result: Result) -> None:
    with folder.evaluations.open("a") as lines:
        lines.write(json.dumps(result) + "\n")


def _waiting(folder: RunFolder) -> list[Path]:
    return sorted(folder.unevaluated.glob("*.pt"), key=lambda file: int(file.stem))


def _scores(folder: RunFolder) -> dict[int, float]:
    return {line["steps"]: line["mean_return"] for line in read_lines(folder.evaluations)}
