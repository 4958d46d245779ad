"""Puts a learner together, for whichever host runs it."""

from collections.abc import Callable
from typing import Any

import torch

from axiomrl.algorithms.parts.base import never
from axiomrl.config.settings import Config
from axiomrl.device.cuda import make_current
from axiomrl.device.precision import use_precision
from axiomrl.learner.loop import Learner
from axiomrl.learner.progress import Hooks, Progress
from axiomrl.learner.steering import Steering
from axiomrl.models.weights import load_weights
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.saved_replays import SavedReplays
from axiomrl.sampling.global_random import seed_globals
from axiomrl.sampling.pipeline import Pipeline, Stream
from axiomrl.shared.commands import CommandReader
from axiomrl.shared.counters import has_crossed
from axiomrl.shared.messages import Evaluated, Event
from axiomrl.sources.base import BatchSource
from axiomrl.sources.simulator import SimulatorSource
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.datasets import read_dataset


def ignore(*_: object) -> None:
    """A callback that does nothing."""


def build_learner(
    pipeline: Pipeline,
    job: TrainingJob,
    source: BatchSource | None,
    emit: Callable[[Event], object] = ignore,
    stopping: Callable[[], bool] = never,
    rank: int = 0,
    simulator: Any = None,
) -> Learner:
    """Builds a learner from the newest checkpoint. Of several learners, only the first saves.

    A run with a dataset or a simulator is given no `source`. The `simulator` is built here if need be.
    """
    config, telemetry = pipeline.config, pipeline.telemetry
    make_current(config.device)
    trainer, counters = job.restore(config, None if rank else pipeline.opponents)
    # Several learners could not agree on a moment to stop at.
    interrupting = stopping if config.learners == 1 else never
    reader = CommandReader(pipeline.commands)
    replays = SavedReplays(job, trainer, counters.steps)

    def save() -> None:
        if isinstance(source, SimulatorSource):
            source.keep_state()
        job.save(trainer, counters, pipeline.env_states.all() if pipeline.env_states else [])
        replays.save()

    hooks = Hooks(
        emit=emit,
        save=ignore if rank else save,
        stopping=stopping,
        interrupting=interrupting,
        steer=Steering(config, trainer, reader, counters),
        is_followed=lambda: reader.commands.follows_updates,
        save_ahead=replays.write_ahead,
        finish_saving=replays.finish,
    )
    if config.simulator:
        seed_globals(pipeline.seed(Stream.GLOBALS, rank))
        policies = [algorithm.policy for algorithm in trainer.algorithms]
        source = stepped = SimulatorSource(pipeline, simulator, policies, job.algorithm, rank, counters.steps)
        if evaluates_in_learner(config) and not rank:
            hooks = hooks._replace(evaluate=InPlaceEvaluation(stepped, job, hooks, counters.steps))
    if config.device != "cpu":  # again, since building a simulator or a user's network may have changed it
        use_precision(config.precision)
    torch.manual_seed(pipeline.seed(Stream.LEARNER, *[rank] * bool(rank)))  # for noise and dropout
    for algorithm in trainer.algorithms:
        if config.any_dataset:
            device = "cpu" if config.replay_device == "cpu" and config.dataset else algorithm.device
            algorithm.dataset = read_dataset(config, algorithm.policy.layout, device)
    progress = Progress(counters, config, telemetry, telemetry.meter("learner", rank), hooks, trainer)
    return Learner(source, trainer, progress, config.batch_size or 1)


def evaluates_in_learner(config: Config) -> bool:
    """Whether evaluation uses the learner's simulator. Another env gets a process of its own, as usual."""
    has_other_env = config.eval_env or config.eval_env_kwargs or config.eval_envs
    return bool(config.simulator and config.eval_every and not has_other_env)


class InPlaceEvaluation:
    """Evaluates on the learner's simulator, since no second one may be built. Training waits for it."""

    def __init__(self, source: SimulatorSource, job: TrainingJob, hooks: Hooks, steps: int) -> None:
        self._source, self._job, self._hooks, self._seen = source, job, hooks, steps

    def __call__(self, steps: int) -> None:
        """Plays with the checkpoint of these steps, if an evaluation is due."""
        job, config = self._job, self._job.config
        before, self._seen = self._seen, steps
        if not (has_crossed(before, steps, config.eval_every) or before < config.total_steps <= steps):
            return
        policies = []
        for role, state in enumerate(Checkpoint.read(job.checkpoints.of_step(steps)).of_member().algorithms):
            policies.append(job.make_policy(role).to(config.device))
            load_weights(policies[-1], state["policy"])
        if episodes := self._source.evaluate(policies, self._hooks.stopping):
            self._hooks.emit(Evaluated(steps, episodes))
