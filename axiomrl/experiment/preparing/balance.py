"""Shares a machine's CPUs between the workers and a learner on them, by what each was timed to cost."""

import logging
import math

from axiomrl import linux
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.experiment.preparing.costs import Costs
from axiomrl.experiment.preparing.placement import FEW_CPUS, MOST_MLP_THREADS, WORK_WORTH_THREADS
from axiomrl.models.policy import ActorCriticPolicy

log = logging.getLogger(__name__)

HEADROOM = 2  # a worker too many costs little, and a compiled update is faster than the timed one


def can_balance(config: Config, source: EnvSource, algorithm: type[Algorithm]) -> bool:
    """A GPU takes too long to start for a timing, and a user's network is not run in the runner."""
    is_ours = algorithm.network is ActorCriticPolicy and config.has_plain_encoders()
    on_cpu = {config.device, *config.inference_devices} == {"cpu"} and config.learners == 1
    is_timed = source.pace is not None and not source.mostly_waits
    return is_timed and is_ours and on_cpu and algorithm.learns_from == "rollouts"


def balanced(config: Config, costs: Costs, synchronous: bool, images: bool, threads: int | None) -> Config:
    """With its workers and its learner's threads. Those are `threads`, if the user has given a number."""
    cpus, sampling = linux.granted_cpus(), costs.env + costs.acting
    useful = _useful_threads(config, images, cpus)
    if synchronous:
        threads, workers, why = threads or useful, cpus, "they take turns on the CPUs"
    else:
        share = costs.learning / (costs.learning + sampling)
        threads = threads or max(1, min(useful, round(cpus * share)))
        room = cpus - threads - (config.inference_workers or 0) if cpus > FEW_CPUS else cpus
        workers = min(room, math.ceil(HEADROOM * threads * sampling / costs.learning))
        why = "the learner could not keep up with more workers" if workers < room else "that fills the CPUs"
    workers = max(config.inference_workers or 1, min(workers, config.num_envs // max(2, config.population)))
    log.info(
        "A step takes %s µs in the env, %s to act and %s to learn from. So --num-workers %d "
        "--learner-threads %d --inference %s: %s.",
        *(f"{1e6 * each:,.{int(each < 1e-5)}f}" for each in costs), workers, threads, config.inference, why,
    )  # fmt: skip
    return config.replace(num_workers=workers, learner_threads=threads)


def _useful_threads(config: Config, images: bool, cpus: int) -> int:
    if images:
        return cpus
    rows, width = (config.batch_size or 0) // config.minibatches, max(config.hidden, default=0)
    return min(MOST_MLP_THREADS, cpus) if rows * width**2 >= WORK_WORTH_THREADS else 1
