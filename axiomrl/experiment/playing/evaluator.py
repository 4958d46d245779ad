"""Evaluates checkpoints beside training, and keeps the best.

Each waits as a copy in the run's `unevaluated` folder, so that neither pruning nor a kill loses it.
"""

import logging
import os
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.episodes import Played
from axiomrl.experiment.playing.evaluation import (
    RETURN_OF_WAY,
    ByWay,
    Opponent,
    evaluate_both_ways,
    evaluation_envs,
    summed_up,
)
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import evaluates_in_learner
from axiomrl.runtime.processes.channels import Inbox, Notices
from axiomrl.runtime.processes.child import Child, as_child, describe_ending
from axiomrl.runtime.processes.sampling import WORKER_NICENESS
from axiomrl.runtime.processes.standby import NEVER
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.sampling.playing import Watch
from axiomrl.shared.counters import has_crossed
from axiomrl.shared.messages import Fault
from axiomrl.shared.task_scores import is_no_worse, task_returns
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.evaluations import Evaluations, Result

log = logging.getLogger(__name__)

MOST_WAITING = 20
# For the checkpoint of some steps, the results on each env so far. An env that has failed has none.
Parts = defaultdict[int, dict[str, ByWay]]


class Part(NamedTuple):
    """The results on one env. The runner keeps them, in case the next env ends the evaluator's process."""

    steps: int
    env: str
    results: ByWay


class Evaluator:
    """Works in a process of its own, unless the run is serial, or its learner plays on its own simulator."""

    def __init__(self, job: TrainingJob, steps: int) -> None:
        self._config = job.config
        self._offered = steps
        self._evaluations = Evaluations(job.folder, job.changes, job.config.eval_metric)
        self._unevaluated = job.folder.unevaluated
        self._inbox = Inbox()
        self._notices = Notices()
        self._child: Child | None = None
        self._has_skipped = False
        self._recorded: list[Result] = []
        self._parts: Parts = defaultdict(dict)

    def start_from(self, steps: int) -> None:
        """Training goes on from there. A best.pt that has no score yet must get one, to be compared with."""
        self._offered = steps
        self._parts.clear()
        checkpoints = self._evaluations.checkpoints
        if not evaluates_in_learner(self._config) and (best := checkpoints.read_best()):
            self._enqueue(best.counters.steps, checkpoints.best)

    def offer(self, steps: int, last: bool = False) -> None:
        """Takes the checkpoint of these steps, if an evaluation is due."""
        is_due = last or has_crossed(self._offered, steps, self._config.eval_every)
        if evaluates_in_learner(self._config) or not is_due:
            return
        self._offered = steps
        if len(self._evaluations.waiting()) >= MOST_WAITING and not last:
            if not self._has_skipped:
                log.warning("Evaluation is behind, so some are skipped. Raise --eval-every to have them all.")
            self._has_skipped = True
        else:
            self._enqueue(steps, self._evaluations.checkpoints.of_step(steps))

    def record(self, steps: int, played: Played) -> None:
        """Takes the episodes that the learner played with the checkpoint of these steps."""
        evaluations, file = self._evaluations, self._evaluations.checkpoints.of_step(steps)
        with _skipping_on_errors(steps):
            content = file.read_bytes()
            evaluations.add(
                result := _better_way({"": summed_up(played, Checkpoint.read(file))}, self._config)
            )
            evaluations.keep_if_best(steps, content)
            self._recorded.append(result)

    @property
    def busy(self) -> bool:
        return bool(self._evaluations.waiting()) and not evaluates_in_learner(self._config)

    def results(self) -> list[Result]:
        """Returns the results that are new, and keeps the work going."""
        if evaluates_in_learner(self._config):
            results, self._recorded = self._recorded, []
            return results
        if self._config.serial:
            return self._results_here()
        ended = self._child.exit_code if self._child else None
        notices = list(self._notices.drain())
        results = list(self._take(notices))
        if faults := [notice for notice in notices if isinstance(notice, Fault)]:
            self._give_one_up(faults[0].in_full)
        elif ended is not None:
            self._give_one_up(f"its process {describe_ending(ended)}")
        if self.busy:
            serve = partial(_serve, self._evaluations, self._config, self._parts, self._inbox, self._notices)
            self._child = self._child or Child("evaluator", serve)
            self._inbox.wake()
        return results

    def close(self) -> None:
        """Ends its process. Checkpoints that still wait are kept for the next start."""
        if self._child:
            self._child.close()
        self._child = None
        with suppress(OSError):
            self._unevaluated.rmdir()

    def _enqueue(self, steps: int, checkpoint: Path) -> None:
        with _skipping_on_errors(steps):
            self._evaluations.enqueue(steps, checkpoint)

    def _take(self, news: Iterable[object]) -> Iterator[Result]:
        for notice in news:
            if isinstance(notice, Part):
                self._parts[notice.steps][notice.env] = notice.results
            elif isinstance(notice, dict):
                self._parts.pop(notice["steps"], None)
                yield notice

    def _results_here(self) -> list[Result]:
        results: list[Result] = []
        while self.busy:
            try:
                with PrivateGlobals(0).active():
                    results.extend(self._take(_work_off(self._evaluations, self._config, self._parts, None)))
            except Exception as error:
                self._give_one_up(Fault.of("it failed", error).in_full)
        return results

    def _give_one_up(self, cause: str) -> None:
        """Gives up the env that was being played if it is one of --eval-envs, and else the evaluation."""
        for file in self._evaluations.waiting()[:1]:
            done = self._parts[steps := int(file.stem)]
            if name := next((name for name in evaluation_envs(self._config) if name not in done), ""):
                log.warning("The evaluation at step %s leaves out the env %s: %s", f"{steps:,}", name, cause)
                done[name] = {}
            else:
                log.warning("Skipping the evaluation at step %s: %s", f"{steps:,}", cause)
                del self._parts[steps]
                file.unlink()
        self.close()


@contextmanager
def _skipping_on_errors(steps: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("Skipping the evaluation at step %s: %s.", f"{steps:,}", error.strerror)


def _serve(evaluations: Evaluations, config: Config, parts: Parts, inbox: Inbox, notices: Notices) -> None:
    os.setpgid(0, 0)
    os.nice(WORKER_NICENESS)
    with as_child("the evaluation", notices):
        torch.set_num_threads(1)
        limit = min(config.start_timeout if config.simulator else config.step_timeout, NEVER)

        def rewind_alarm(_: object) -> None:
            """The alarm ends this process if the env hangs."""
            signal.setitimer(signal.ITIMER_REAL, limit)

        while True:
            for news in _work_off(evaluations, config, parts, rewind_alarm):
                notices.put_nowait(news)
            signal.alarm(0)
            inbox.wait()


def _work_off(
    evaluations: Evaluations, config: Config, parts: Parts, beat: Watch | None
) -> Iterator[Part | Result]:
    while waiting := evaluations.waiting():
        if (steps := int((file := waiting[0]).stem)) not in evaluations.scores():
            trained, done = Checkpoint.read(file), parts[steps]
            for name, settings in evaluation_envs(config).items():
                if name not in done:
                    done[name] = _on_one_env(replace(trained, config=settings).of_member(), config, beat)
                    yield Part(steps, name, done[name])
            evaluations.add(result := _better_way(parts.pop(steps), config))
            yield result
        evaluations.keep_if_best(steps, file.read_bytes())
        file.unlink()


def _on_one_env(checkpoint: Checkpoint, config: Config, beat: Watch | None) -> ByWay:
    # Against itself, a policy scores the same however good it is.
    opponent: Opponent = "random" if config.self_play else None
    if beat:
        beat(None)
    played = evaluate_both_ways(checkpoint, config.eval_episodes, config.seed % 2**32, beat, opponent)
    return summed_up(played, checkpoint)


def _better_way(envs: dict[str, ByWay], config: Config) -> Result:
    """One line for all envs, of the way of acting that --eval-metric prefers. Greedy wins a tie."""
    lines = {stochastic: dict(result) for stochastic, result in envs[""].items()}
    for stochastic, line in lines.items():
        for name in filter(None, envs):
            own = envs[name].get(stochastic, {"failed": True})
            line |= {
                f"{name}/{key}": own[key] for key in own if key not in ("steps", "seconds", "stochastic")
            }
    for stochastic, name in RETURN_OF_WAY.items():
        if config.eval_metric.rpartition("/")[2] == name and stochastic in lines:  # which both lines have
            return lines[stochastic]
    first, *others = lines.values()
    for other in others:
        for metric in (config.eval_metric, "mean_return"):
            if (first_holds := is_no_worse(first, other, metric)) != is_no_worse(other, first, metric):
                return first if first_holds else other
    return first


def in_brief(result: Result, config: Config) -> str:
    """The returns, and the metric that picks the best."""
    metric = config.eval_metric.removeprefix("-")
    shown = {"return": "mean_return"}
    if "sampled_return" in result:
        shown |= {key.removesuffix("_return"): key for key in RETURN_OF_WAY.values()}
    shown |= {task: f"task/{task}/mean_return" for task in task_returns(result, "mean_return")}
    shown |= {name: f"{name}/mean_return" for name in config.eval_envs}
    shown |= {"cost": f"info/{config.cost_key}/sum"} if config.cost_key else {}
    shown |= {} if metric in shown.values() else {metric: metric}
    if metric not in result and f"{metric.partition('/')[0]}/failed" not in result:
        log.warning(
            "--eval-metric %s is none of %s, so best.pt is merely the latest.", metric, ", ".join(result)
        )
    return ", ".join(f"{label} {result[key]:,.2f}" for label, key in shown.items() if key in result)
