"""Works out the settings that were left to us, and refuses those that cannot run here."""

import logging
import resource

import torch

from axiomrl import linux
from axiomrl.config.settings import Config
from axiomrl.engine.pipeline import Blueprint
from axiomrl.engine.plan import Plan
from axiomrl.envs.source import EnvSource
from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

MOST_LEARNER_THREADS = 8
LAG_ALLOWANCE = 4  # times the lag that full slots explain; beyond it, a worker has stalled
FILES_PER_WORKER, OTHER_FILES = 3, 64


def resolve(config: Config, source: EnvSource, synchronous: bool, asked: set[str]) -> tuple[Config, Plan]:
    """The config with nothing left at `auto` or None that has a value here, and its plan.

    `asked` are the settings that the user gave.
    """
    cpus = linux.granted_cpus()
    config = config.replace(
        device=_device(config),
        num_workers=worker_count(config),
        vectorize="native" if source.maker.native else "loop",
    )
    assert config.num_workers
    if config.num_envs < config.num_workers:
        log.warning(
            "Raising num_envs from %d to %d: one for each worker.", config.num_envs, config.num_workers
        )
        config = config.replace(num_envs=config.num_workers)
    config = config.replace(
        inference=_inference(config, cpus),
        batch_size=config.batch_size or config.num_envs * config.rollout,
        learner_threads=config.learner_threads or _learner_threads(config, source, cpus),
    )
    _check_batch_size(config, synchronous)
    config = config.replace(minibatches=_minibatches(config, "minibatches" in asked))
    plan = Plan.of(config, source.columns_per_env, synchronous, cpus)
    if config.max_policy_lag is None:
        config = config.replace(max_policy_lag=LAG_ALLOWANCE * plan.batches_held)
    return config, plan


def check_resources(blueprint: Blueprint) -> None:
    needed, available = blueprint.memory_needed, linux.available_memory()
    if needed > available:
        raise SettingsError(
            f"the buffers need {needed / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB of memory is available. "
            "Lower --num-envs, --rollout or --batch-size, or shrink the observations or the model."
        )
    files, (allowed, _) = (
        FILES_PER_WORKER * len(blueprint.plan.workers),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    if not blueprint.config.serial and files + OTHER_FILES > allowed:
        raise SettingsError(
            f"{len(blueprint.plan.workers)} workers need {files + OTHER_FILES} open files, but {allowed} are "
            "allowed. Lower --num-workers, or raise `ulimit -n`."
        )


def _device(config: Config) -> str:
    if config.device == "auto":
        return "cuda" if not config.deterministic and torch.cuda.is_available() else "cpu"
    if config.device != "cpu":
        if config.deterministic:
            raise SettingsError("--deterministic holds on a CPU only; add --device cpu")
        if (torch.device(config.device).index or 0) >= (found := torch.cuda.device_count()):
            raise SettingsError(
                f"--device {config.device}: torch sees {found} CUDA devices; use --device cpu"
            )
    return config.device


def worker_count(config: Config) -> int:
    if config.num_workers or (config.serial and not config.deterministic):
        return config.num_workers or 1
    cpus = linux.granted_cpus()
    spared = 2 if cpus > 4 else 0  # for the learner and inference, where there are enough to spare
    return max(1, min(cpus - spared, config.num_envs // 2))


def _inference(config: Config, cpus: int) -> str:
    if config.serial:
        return "local"
    if config.inference != "auto":
        return config.inference
    return "central" if config.device != "cpu" or (config.num_workers or 1) > cpus else "local"


def _learner_threads(config: Config, source: EnvSource, cpus: int) -> int:
    """Threads pay for convolutions, whatever else runs. A small MLP gains only from idle cores."""
    if config.serial or config.deterministic or config.device != "cpu":
        return 1
    convolves = any(part.kind == "image" for part in source.layout.observations)
    return max(1, min(MOST_LEARNER_THREADS, cpus if convolves else cpus - (config.num_workers or 1) - 1))


def _check_batch_size(config: Config, synchronous: bool) -> None:
    rows = config.batch_size or 0
    unit = config.rollout * (config.num_envs if synchronous else 1)
    if rows % unit:
        units = f"--num-envs x --rollout for {config.algo}" if synchronous else "--rollout"
        below = rows // unit * unit
        options = f"{below} or {below + unit}" if below else f"{unit}"
        raise SettingsError(
            f"--batch-size {rows} must be a multiple of {units}, which is {unit}; try {options}"
        )


def _minibatches(config: Config, asked_for: bool) -> int:
    rows = config.batch_size or 0
    most, what = (rows, "rows") if config.rnn == "none" else (rows // config.rollout, "whole trajectories")
    if config.minibatches <= most:
        return config.minibatches
    problem = f"a batch has {most} {what}, too few for --minibatches {config.minibatches}"
    if asked_for:
        raise SettingsError(f"{problem}; lower that, or raise --batch-size")
    log.warning("Using %d minibatches: %s.", most, problem)
    return most
