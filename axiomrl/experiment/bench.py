"""Finds how fast this machine trains an env, and with which placement. What is learned stays as asked."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import torch

from axiomrl import linux
from axiomrl.config.settings import Config, PlacementSettings, flag
from axiomrl.device.cuda import is_simulated
from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.callbacks import LiveRun, Metrics
from axiomrl.experiment.preparing import merging
from axiomrl.experiment.training import Training
from axiomrl.runtime.processes.standby import call_isolated
from axiomrl.runtime.profiling import ADVICE, bottleneck, time_components
from axiomrl.shared.telemetry import STAGES
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.migrations import read_stored_settings
from axiomrl.storage.trust import vet_file

log = logging.getLogger(__name__)

# Shares of the time. The rest goes on starting processes.
TRIAL_SHARE, ALONE_SHARE, SIMULATOR_SHARE = 1 / 12, 1 / 50, 1 / 3
PATIENCE_SECONDS = 600  # for a trial's first two reports
PLACED = ("num_workers", "inference", "inference_workers", "learner_threads")
# A trial runs until it is stopped, and writes as little as it can.
ENDLESS = {
    "total_steps": 10**15,
    "max_seconds": PATIENCE_SECONDS,
    "checkpoint_seconds": 1e9,
    "profile": False,
}
UNSET = (
    "target_return",
    "wandb",
    "milestone_every",
    "video_every",
    "eval_every",
    "eval_env",
    "eval_env_kwargs",
)


@dataclass(frozen=True)
class Trial:
    placement: dict[str, Any]
    steps_per_second: float
    frames_per_second: float
    busy: dict[str, float]
    bottleneck: str


@dataclass(frozen=True)
class Findings:
    hardware: str
    alone: dict[str, float]  # steps a second of one worker's envs, one inference and the learner
    trials: list[Trial]  # the fastest first
    notes: list[str]

    @property
    def advice(self) -> str:
        """What would relieve the fastest trial's bottleneck."""
        return ADVICE[self.trials[0].bottleneck]


def bench(given: Config, seconds: float) -> Findings:
    """Starts no further trial after `seconds`. Placement settings that are given stay fixed."""
    deadline = monotonic() + seconds
    asked = _asked(given)
    if asked.dataset or asked.ray or asked.learners > 1:
        raise SettingsError(
            "bench places one machine's workers for one learner: no --dataset, --ray or --learners"
        )
    with _trial_run(asked) as first:
        automatic = first.config
        if {automatic.device, *automatic.inference_devices} != {"cpu"} and is_simulated():
            raise SettingsError(
                "this CUDA device is simulated, so its timings mean nothing; add --device cpu"
            )
        if automatic.simulator:  # it is built once, and has one placement
            trial = _time(first, seconds * SIMULATOR_SHARE)
            alone = {stage: trial.steps_per_second / max(share, 1e-6) for stage, share in trial.busy.items()}
            return Findings(_hardware(automatic), alone, [trial], [])
        log.info("Timing envs, inference and the learner alone...")
        timing = partial(time_components, first.setup.blueprint, first.setup.job, seconds * ALONE_SHARE)
        alone = call_isolated(timing, "timing the components", PATIENCE_SECONDS)
    trials: list[Trial] = []
    for placement in _placements(asked, automatic):
        if not trials or monotonic() < deadline:
            with _trial_run(asked.replace(**placement)) as training:
                trials.append(_time(training, seconds * TRIAL_SHARE))
    trials.sort(key=lambda trial: -trial.steps_per_second)
    return Findings(_hardware(automatic), alone, trials, _notes(asked, automatic))


def _asked(given: Config) -> Config:
    """An existing run lends its settings, but not its placement. Its folder is left alone."""
    asked = merging.asked_for(given)
    if not (asked.run_dir and (file := RunFolder(asked.run_dir).config).exists()):
        return asked
    settings = read_stored_settings(file).items()
    stored = Config.stored(
        {name: value for name, value in settings if name not in PlacementSettings.model_fields}
    )
    vet_file(file, stored, asked)
    return stored.replace(**{"init_from": None} | asked.consent() | asked.given())


def _placements(asked: Config, automatic: Config) -> list[dict[str, Any]]:
    """The automatic placement, and then its likeliest rivals."""
    usual = automatic.num_workers or 1
    cpus = linux.granted_cpus()
    if asked.serial:
        return [{}]
    counts = [usual] if asked.num_workers else [usual, usual // 2, cpus, 2 * usual]
    most = automatic.num_envs // automatic.population
    counts = [count for count in counts if (asked.inference_workers or 1) <= count <= most]
    chosen = {name: getattr(automatic, name) for name in PLACED}
    rivals: list[dict[str, Any]] = [{"num_workers": count} for count in counts]
    if not asked.inference_workers:
        if automatic.inference == "central" and 2 * (automatic.inference_workers or 1) <= usual:
            rivals.insert(2, {"inference_workers": 2 * (automatic.inference_workers or 1)})
        # On a GPU, local inference moves acting to the CPUs, which must not change a precision of bf16.
        may_move = automatic.device == "cpu" or automatic.precision != "bf16"
        if asked.inference == "auto" and may_move and not asked.inference_devices:
            other = {"inference": "central" if automatic.inference == "local" else "local"}
            rivals[1:1] = [other]
            rivals += [other | {"num_workers": count} for count in counts]
    threads = automatic.learner_threads or 1
    are_threads_free = not (asked.learner_threads or asked.deterministic) and automatic.device == "cpu"
    if are_threads_free and 2 * threads <= cpus:
        rivals.insert(2, {"learner_threads": 2 * threads})
    chosen["inference_workers"] = asked.inference_workers  # or else it follows from the workers
    return list({tuple((chosen | rival).values()): chosen | rival for rival in rivals}.values())


@contextmanager
def _trial_run(config: Config) -> Iterator[Training]:
    """A stop signal takes its usual effect once the run's folder is gone."""
    changes = ENDLESS | dict.fromkeys(UNSET)
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(TemporaryDirectory())
        training = cleanup.enter_context(Training(config.replace(**changes, run_dir=folder)))
        try:
            yield training
        finally:
            if training.interruption.signal:
                cleanup.close()
                signal.raise_signal(training.interruption.signal)


def _time(training: Training, seconds: float) -> Trial:
    config = training.config
    reports: list[Metrics] = []

    def note(run: LiveRun, metrics: Metrics) -> None:
        if not run.stopping:
            reports.append(metrics)
            if len(reports) > 1 and metrics["seconds"] - reports[0]["seconds"] >= seconds - 1:
                run.stop()

    where = " ".join(f"{flag(name)} {value}" for name in PLACED if (value := getattr(config, name)))
    log.info("Timing %s...", "the simulator" if config.simulator else where)
    training.run(note)
    if training.interruption.signal:
        raise RunError("the benchmark was stopped")
    if len(reports) < 2:
        raise RunError(f"two batches took over {PATIENCE_SECONDS} s; lower --batch-size to time this env")
    first, last = reports[0], reports[-1]  # the first spans the start
    rate = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    busy = {stage: fmean(report[f"busy/{stage}"] for report in reports[1:]) for stage in STAGES}
    placed = ("simulator", "learner_threads") if config.simulator else PLACED
    placement = {name: value for name in placed if (value := getattr(config, name)) is not None}
    slowest = bottleneck(busy, config, linux.granted_cpus())
    return Trial(placement, rate, rate * config.frame_skip, busy, slowest)


def _hardware(config: Config) -> str:
    gpu = "no GPU in use" if config.device == "cpu" else torch.cuda.get_device_name(config.device)
    return f"{linux.granted_cpus()} CPUs of {linux.processor_name()}, {gpu}, {config.precision}"


def _notes(asked: Config, automatic: Config) -> list[str]:
    notes = []
    wanted = merging.for_new_run(asked, {})
    for name in ("num_envs", "minibatches"):
        if (then := getattr(wanted, name)) != (now := getattr(automatic, name)):
            notes.append(f"{name} was {now} in place of {then}, as it would be in training.")
    if automatic.num_envs < 2 * linux.granted_cpus():
        notes.append("More envs could use more CPUs, but would change what is learned, so none were added.")
    return notes
