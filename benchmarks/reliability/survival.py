"""Shows that a run survives kills, does not leak, and stops and recovers in time.

python -m benchmarks.reliability.survival kills
python -m benchmarks.reliability.survival soak
python -m benchmarks.reliability.survival deadlines
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
import tyro

from benchmarks.common import (
    axiomrl_run,
    greedy_return,
    importing_environment,
    read_metrics,
    read_summary,
    record,
)

SOLVED = 475
SAMPLE_SECONDS = 10
MOST_MEMORY_GROWTH = 1.02
DEADLINES = {"learner killed": 30, "queue wedged": 30, "SIGTERM": 10, "runner killed": 5}
EVENTS_HEADER_BYTES = 200


def conclude(name: str, result: dict[str, object], passed: bool) -> None:
    record(name, {"passed": passed} | result)
    sys.exit(0 if passed else 1)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def living_children(runner: psutil.Popen) -> list[psutil.Process]:
    return list(filter(is_alive, runner.children(recursive=True)))


def kills(count: int = 100, workers: int = 16, steps: int = 3_000_000, seed: int = 0) -> None:
    """Sends SIGKILL to random children of one CartPole run, which must finish and solve it."""
    rng, killed, everyone = random.Random(seed), [], set()
    with tempfile.TemporaryDirectory() as folder:
        run, flags = (
            Path(folder),
            ("--num-workers", workers, "--inference", "central", "--checkpoint-seconds", 1),
        )
        # A kill may also cost a second recovery, by wedging a queue.
        runner = psutil.Popen(
            axiomrl_run(*flags, "--total-steps", steps, "--max-restarts", 2 * count, "--run-dir", run)
        )
        while not read_metrics(run) and runner.poll() is None:
            time.sleep(0.1)
        while len(killed) < count and runner.poll() is None:
            time.sleep(rng.uniform(0.1, 1))
            everyone.update(children := living_children(runner))
            if len(children) == workers + 3:  # otherwise most kills would fall on processes that import torch
                with suppress(psutil.NoSuchProcess):
                    name = (victim := rng.choice(children)).name()
                    victim.kill()
                    killed.append(name.removeprefix("axiomrl-").rstrip("0123456789"))
        exit_code, summary = runner.wait(), read_summary(run)
        score, curve = greedy_return(run), [line["steps"] for line in read_metrics(run)]
    left = sum(map(is_alive, everyone))
    result = {
        "kills": {name: killed.count(name) for name in sorted(set(killed))},
        "exit_code": exit_code,
        "summary": summary,
        "greedy_return": score,
        "processes_left": left,
    }
    whole = len(killed) == count and curve == sorted(set(curve))
    conclude("kills", result, whole and exit_code == 0 and score >= SOLVED and not left)


def soak(minutes: float = 20, workers: int = 4) -> None:
    """Trains CartPole for a long time. Memory and open files must be the same late in the run as early."""
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        flags = (
            "--num-workers",
            workers,
            "--inference",
            "central",
            "--checkpoint-seconds",
            10,
            "--run-dir",
            folder,
        )
        command = axiomrl_run(*flags, "--total-steps", "1e12", "--max-seconds", 60 * minutes)
        runner = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while runner.poll() is None:
            with suppress(psutil.Error):
                family = [runner, *living_children(runner)]
                # Not PSS, which moves whenever another program maps or unmaps the same libraries.
                memory = sum((info := each.memory_info()).rss - info.shared for each in family)
                samples.append((memory / 1e6, sum(each.num_fds() for each in family)))
            time.sleep(SAMPLE_SECONDS)
        summary = read_summary(Path(folder))
    tenth = len(samples) // 10
    early, late = samples[tenth : 2 * tenth], samples[-tenth:]
    memory, files = (
        [round(median(each[which] for each in part), 1) for part in (early, late)] for which in (0, 1)
    )
    result = {"summary": summary, "private_mb_early_and_late": memory, "open_files_early_and_late": files}
    flat = memory[1] <= MOST_MEMORY_GROWTH * memory[0] and files[1] <= files[0]
    conclude("soak", result, runner.returncode == 0 and flat)


def deadlines(workers: int = 32) -> None:
    """Times a run's recovery from a killed learner and a wedged queue, and its end on SIGTERM and SIGKILL."""
    seconds = {}

    def time_until(name: str, happened: Callable[[], object]) -> None:
        started = time.monotonic()
        while not happened() and time.monotonic() - started < 2 * DEADLINES[name]:
            time.sleep(0.05)
        seconds[name] = round(time.monotonic() - started, 1)

    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        flags = (
            "--env",
            "tests.runtime.wedging:WedgesTheQueue",
            "--num-workers",
            workers,
            "--total-steps",
            "1e12",
        )

        def pipelines_that_reported() -> int:
            # Each pipeline has an events file of its own, which holds only a header until it reports.
            return sum(file.stat().st_size > EVENTS_HEADER_BYTES for file in run.glob("events.*"))

        def start() -> psutil.Popen:
            before = pipelines_that_reported()
            runner = psutil.Popen(
                axiomrl_run(*flags, "--run-dir", run), cwd=folder, env=importing_environment()
            )
            while pipelines_that_reported() == before and runner.poll() is None:
                time.sleep(0.1)
            return runner

        runner = start()
        next(child for child in living_children(runner) if child.name() == "axiomrl-learner").kill()
        time_until("learner killed", lambda: pipelines_that_reported() == 2)
        (run.parent / "wedge").touch()
        time_until("queue wedged", lambda: pipelines_that_reported() == 3)
        runner.terminate()
        time_until("SIGTERM", lambda: runner.poll() is not None)
        children = living_children(runner := start())
        runner.kill()
        time_until("runner killed", lambda: not any(map(is_alive, children)))
    conclude("deadlines", {"seconds": seconds}, all(seconds[name] <= DEADLINES[name] for name in DEADLINES))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"kills": kills, "soak": soak, "deadlines": deadlines})
