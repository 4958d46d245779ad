"""Which jobs run, in what order, and how the time is shared among them."""

from dataclasses import dataclass
from functools import partial

from benchmarks.gpu import marked_tests
from benchmarks.gpu.checks import ALGORITHMS, FEATURES, run_check
from benchmarks.gpu.jobs import Job
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.timing import Timer
from benchmarks.gpu.training import ARMS
from benchmarks.gpu.workloads import WORKLOADS

CPUS_PER_CHECK = 2
# A check has up to four processes on the GPU, each with a CUDA context and its libraries' workspaces.
GPU_BYTES_PER_CHECK = 4 * 2**30
# Shares of the whole time, after which one job counts as hung.
CHECK_LIMIT, TIMING_LIMIT = 0.2, 0.1


@dataclass(frozen=True)
class Part:
    """Jobs that run `at_once` at a time, and are cut `ends_by` seconds after the whole began."""

    jobs: list[Job]
    at_once: int
    ends_by: float


def check_name(algo: str, arm: str) -> str:
    """Returns the name of an algorithm's check in one arm."""
    return f"{algo} {arm}"


def timing_name(workload: str, trainer: str) -> str:
    """Returns the name of a timing. `trainer` is a peer, or one of our two arms."""
    return f"time {workload} {trainer}"


def checks_at_once(machine: Machine) -> int:
    """Returns as many as both the CPUs and the GPU's free memory have room for."""
    by_cpus = max(2, machine.cpus // CPUS_PER_CHECK)
    if machine.is_rehearsal:
        return by_cpus
    return max(1, min(by_cpus, machine.own.free_gpu_bytes // GPU_BYTES_PER_CHECK))


def plan(timer: Timer, seconds: float) -> list[Part]:
    """Returns the parts of a run of at most that long. What one leaves of its time goes to the next."""
    machine, limit = timer.machine, CHECK_LIMIT * seconds
    checks = [Job(marked_tests.NAME, partial(marked_tests.run_marked_tests, machine), seconds)]
    checks += [
        Job(check_name(algo, arm), partial(run_check, check, arm, machine), limit)
        for algo, check in ALGORITHMS.items()
        for arm in ARMS
    ]
    checks += [Job(name, partial(run_check, check, None, machine), limit) for name, check in FEATURES.items()]
    if machine.own.is_simulated:  # whose timings mean nothing, so none is taken
        return [Part(checks, checks_at_once(machine), seconds)]
    limit = TIMING_LIMIT * seconds
    ours = [
        Job(timing_name(name, arm), partial(timer.ours, name, arm), limit)
        for arm in ARMS
        for name in WORKLOADS
    ]
    # Each workload gets its first peer before any gets its second, since a cut takes the last jobs.
    rivals = [(rank, name, peer) for name, work in WORKLOADS.items() for rank, peer in enumerate(work.peers)]
    peers = [
        Job(timing_name(name, peer), partial(timer.peer, name, peer), limit)
        for _, name, peer in sorted(rivals, key=lambda rival: rival[0])
    ]
    return [
        Part(checks, checks_at_once(machine), 0.35 * seconds),
        Part(ours, 1, 0.7 * seconds),
        Part(peers, 1, seconds),
    ]
