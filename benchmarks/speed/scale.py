"""CPU time per step, and memory, at ten times the envs and at ten times the workers."""

import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import psutil

from axiomrl.cli.flags import as_flags, parse_flags
from axiomrl.experiment.preparing.setup import set_up
from benchmarks.common import axiomrl_run, read_metrics, record
from benchmarks.speed.usage import memory_bytes, seconds_by_thread
from benchmarks.speed.workloads import WORKLOADS, settings_for

PAIRS = {"envs": ((1024, 2), (10_240, 2)), "workers": ((128, 8), (1280, 80))}  # envs and workers
ROUNDS, WARM_UP_REPORTS, SECONDS = 2, 2, 5


def weigh(envs: int, workers: int) -> dict[str, float]:
    work = replace(WORKLOADS["cartpole"], envs=envs, minibatches=envs // 64)  # minibatches keep their size
    flags = as_flags(settings_for(work) | {"num_workers": workers})
    with tempfile.TemporaryDirectory() as run, ExitStack() as cleanup:
        buffers = set_up(parse_flags([*flags, "--run-dir", run]), cleanup).blueprint.memory_needed
    with tempfile.TemporaryDirectory() as run:
        process = psutil.Popen(axiomrl_run(*flags, "--run-dir", run), stdout=subprocess.DEVNULL)

        def next_report(after: int = 0) -> tuple[int, float]:
            seen = max(after, len(read_metrics(Path(run))))
            while len(lines := read_metrics(Path(run))) <= seen:
                assert process.poll() is None, "the run has ended"
                time.sleep(0.02)
            return lines[-1]["steps"], sum(seconds_by_thread(process).values())

        try:
            first_steps, first_cpu = next_report(after=WARM_UP_REPORTS - 1)
            time.sleep(SECONDS)
            steps, cpu = next_report()
            memory = memory_bytes(process)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
    per_step = 1e6 * (cpu - first_cpu) / (steps - first_steps)
    return {"cpu_us_per_step": per_step, "memory_mb": memory / 1e6, "buffers_mb": buffers / 1e6}


def measure() -> None:
    result = {}
    for name, pair in PAIRS.items():
        rounds = [[weigh(*size) for size in pair] for _ in range(ROUNDS)]
        result[name] = [
            {"envs": envs, "workers": workers}
            | {key: round(median(run[key] for run in runs), 1) for key in runs[0]}
            for (envs, workers), runs in zip(pair, zip(*rounds, strict=True), strict=True)
        ]
    record("scale", result)
