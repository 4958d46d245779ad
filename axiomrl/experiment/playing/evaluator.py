"""Evaluates and films checkpoints beside training, and keeps the best.

Each waits as a copy in the run's `unevaluated` or `unfilmed` folder, so that neither pruning nor a kill loses
it.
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
from axiomrl.experiment.playing.filming import film
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.learners import evaluates_in_learner, ignore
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
from axiomrl.storage.videos import Videos

log = logging.getLogger(__name__)

MOST_WAITING = 20
# For the checkpoint of some steps, the results on each env so far. An env that has failed has none.
Parts = defaultdict[int, dict[str, ByWay]]


class Part(NamedTuple):
    """The results on one env. The runner keeps them, in case the next env ends the evaluator's process."""

    steps: int
    env: str
    results: ByWay


class Filming(NamedTuple):
    """Tells the runner whether a fault from now on is a video's, and not an evaluation's."""

    is_on: bool


class Backlog(NamedTuple):
    """The checkpoints that wait. Evaluations come first, since best.pt and the targets go by them."""

    config: Config
    evaluations: Evaluations
    videos: Videos

    @property
    def evaluates(self) -> bool:
        return bool(self.config.eval_every) and not evaluates_in_learner(self.config)

    def to_evaluate(self) -> list[Path]:
        return self.evaluations.waiting() if self.evaluates else []

    def to_film(self) -> list[Path]:
        return self.videos.waiting() if self.config.video_every else []


class Evaluator:
    """Works in a process of its own, unless the run is serial. A learner's simulator evaluates by itself."""

    def __init__(self, job: TrainingJob, steps: int) -> None:
        self._config = job.config
        self._offered = steps
        self._evaluations = Evaluations(job.folder, job.changes, job.config.eval_metric)
        self._backlog = Backlog(job.config, self._evaluations, Videos(job.folder))
        self._folders = (job.folder.unevaluated, job.folder.unfilmed)
        self._inbox = Inbox()
        self._notices = Notices()
        self._child: Child | None = None
        self._skipped: set[str] = set()
        self._is_filming = False
        self._recorded: list[Result] = []
        self._parts: Parts = defaultdict(dict)

    def start_from(self, steps: int) -> None:
        """Training goes on from there. A best.pt that has no score yet must get one, to be compared with."""
        self._offered = steps
        self._parts.clear()
        checkpoints = self._evaluations.checkpoints
        if self._backlog.evaluates and (best := checkpoints.read_best()):
            with _skipping_on_errors("evaluation", best.counters.steps):
                self._evaluations.enqueue(best.counters.steps, checkpoints.best)

    def offer(self, steps: int, last: bool = False) -> None:
        """Takes the checkpoint of these steps, if an evaluation or a video is due."""
        before, self._offered = self._offered, steps
        config, backlog = self._config, self._backlog
        for what, name, every, queue in (
            ("evaluation", "--eval-every", backlog.evaluates and config.eval_every, backlog.evaluations),
            ("video", "--video-every", config.video_every, backlog.videos),
        ):
            if not (every and (last or has_crossed(before, steps, every))):
                continue
            if last or len(queue.waiting()) < MOST_WAITING:
                with _skipping_on_errors(what, steps):
                    queue.enqueue(steps, self._evaluations.checkpoints.of_step(steps))
            elif what not in self._skipped:
                self._skipped.add(what)
                log.warning(
                    "%s is behind, so some are skipped. Raise %s to have them all.", what.title(), name
                )

    def record(self, steps: int, played: Played) -> None:
        """Takes the episodes that the learner played with the checkpoint of these steps."""
        evaluations, file = self._evaluations, self._evaluations.checkpoints.of_step(steps)
        with _skipping_on_errors("evaluation", steps):
            content = file.read_bytes()
            evaluations.add(
                result := _better_way({"": summed_up(played, Checkpoint.read(file))}, self._config)
            )
            evaluations.keep_if_best(steps, content)
            self._recorded.append(result)

    @property
    def busy(self) -> bool:
        return bool(self._backlog.to_evaluate() or self._backlog.to_film())

    def results(self) -> list[Result]:
        """Returns the results that are new, and keeps the work going."""
        results, self._recorded = self._recorded, []
        if self._config.serial:
            return results + self._results_here()
        ended = self._child.exit_code if self._child else None
        notices = list(self._notices.drain())
        results += self._take(notices)
        if faults := [notice for notice in notices if isinstance(notice, Fault)]:
            self._give_one_up(faults[0].in_full)
        elif ended is not None:
            self._give_one_up(f"its process {describe_ending(ended)}")
        if self.busy:
            serve = partial(_serve, self._backlog, self._parts, self._inbox, self._notices)
            self._child = self._child or Child("evaluator", serve)
            self._inbox.wake()
        return results

    def stop(self) -> list[Result]:
        """Ends its process, and returns the results that were complete by then."""
        self.close()
        return [*self._recorded, *self._take(self._notices.drain())]

    def close(self) -> None:
        """Ends its process. Checkpoints that still wait are kept for the next start."""
        if self._child:
            self._child.close()
        self._child = None
        for folder in self._folders:
            with suppress(OSError):
                folder.rmdir()

    def _take(self, news: Iterable[object]) -> Iterator[Result]:
        for notice in news:
            if isinstance(notice, Part):
                self._parts[notice.steps][notice.env] = notice.results
            elif isinstance(notice, Filming):
                self._is_filming = notice.is_on
            elif isinstance(notice, dict):
                self._parts.pop(notice["steps"], None)
                yield notice

    def _results_here(self) -> list[Result]:
        results: list[Result] = []
        # Building a simulator seeds its GPU, whose generator the learner draws on.
        gpus = [self._config.device] if self._config.simulator and self._config.device != "cpu" else []
        while self.busy:
            try:
                with PrivateGlobals(0).active(), torch.random.fork_rng(gpus):
                    results.extend(self._take(_work_off(self._backlog, self._parts, ignore)))
            except Exception as error:
                self._give_one_up(Fault.of("it failed", error).in_full)
        return results

    def _give_one_up(self, cause: str) -> None:
        """Gives up what was being played: a video, one of --eval-envs, or else a whole evaluation."""
        if not self._is_filming and (waiting := self._backlog.to_evaluate()):
            done = self._parts[steps := int(waiting[0].stem)]
            if name := next((name for name in evaluation_envs(self._config) if name not in done), ""):
                log.warning("The evaluation at step %s leaves out the env %s: %s", f"{steps:,}", name, cause)
                done[name] = {}
            else:
                log.warning("Skipping the evaluation at step %s: %s", f"{steps:,}", cause)
                del self._parts[steps]
                waiting[0].unlink()
        elif waiting := self._backlog.to_film():
            log.warning("Skipping the video at step %s: %s", f"{int(waiting[0].stem):,}", cause)
            waiting[0].unlink()
        self._is_filming = False
        self.close()


@contextmanager
def _skipping_on_errors(what: str, steps: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("Skipping the %s at step %s: %s.", what, f"{steps:,}", error.strerror)


def _serve(backlog: Backlog, parts: Parts, inbox: Inbox, notices: Notices) -> None:
    config = backlog.config
    os.setpgid(0, 0)
    os.nice(WORKER_NICENESS)
    with as_child("the evaluation", notices):
        torch.set_num_threads(1)
        limit = min(config.start_timeout if config.simulator else config.step_timeout, NEVER)

        def rewind_alarm(_: object) -> None:
            """The alarm ends this process if the env hangs."""
            signal.setitimer(signal.ITIMER_REAL, limit)

        while True:
            for news in _work_off(backlog, parts, rewind_alarm):
                notices.put_nowait(news)
            signal.alarm(0)
            inbox.wait()


def _work_off(backlog: Backlog, parts: Parts, beat: Watch) -> Iterator[Part | Result | Filming]:
    while True:
        if waiting := backlog.to_evaluate():
            yield from _evaluate(waiting[0], backlog.evaluations, backlog.config, parts, beat)
            waiting[0].unlink()
        elif waiting := backlog.to_film():
            yield Filming(True)
            film(Checkpoint.read(waiting[0]), backlog.config, backlog.videos, beat)
            waiting[0].unlink(missing_ok=True)  # the run may have gone back meanwhile
            yield Filming(False)
        else:
            return


def _evaluate(
    file: Path, evaluations: Evaluations, config: Config, parts: Parts, beat: Watch
) -> Iterator[Part | Result]:
    if (steps := int(file.stem)) not in evaluations.scores():
        trained, done = Checkpoint.read(file), parts[steps]
        for name, settings in evaluation_envs(config).items():
            if name not in done:
                done[name] = _on_one_env(replace(trained, config=settings).of_member(), config, beat)
                yield Part(steps, name, done[name])
        evaluations.add(result := _better_way(parts.pop(steps), config))
        yield result
    evaluations.keep_if_best(steps, file.read_bytes())


def _on_one_env(checkpoint: Checkpoint, config: Config, beat: Watch) -> ByWay:
    # Against itself, a policy scores the same however good it is.
    opponent: Opponent = "random" if config.self_play else None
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
