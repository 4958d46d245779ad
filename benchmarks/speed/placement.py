"""The automatic placement beside the best that a search finds. Run it with nothing else running.

python -m benchmarks.speed.placement
"""

import json
from itertools import product

import tyro

from axiomrl import linux
from benchmarks.common import record
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.speed.throughput import flags_for, time_training

SECONDS, SLOW_SECONDS = 6, 12  # the second is for work whose updates come a second or so apart
PACED = {
    "waits-rarely": {"seconds": 0.2, "share": 0.01},
    "waits-5-ms": {"seconds": 0.005},
    "computes-5-ms": {"seconds": 0.005, "sleeps": False},
}
FLAGS: dict[str, list[object]] = {
    **{name: flags_for(work) for name, work in WORKLOADS.items()},
    **{
        name: ["--env", "benchmarks.speed.paced_envs:Paced", "--env-kwargs", json.dumps(pace), "--rollout", 8]
        for name, pace in PACED.items()
    },
}


def rivals(name: str) -> list[str]:
    """Placements to try for that work."""
    cpus = linux.granted_cpus()
    counts = [cpus, 16, 64] if name in PACED else [max(1, cpus // 2), cpus, 2 * cpus]
    found = [f"--num-workers {n} --inference {where}" for n, where in product(counts, ("local", "central"))]
    return found + [f"--num-workers {counts[0]} --learner-threads {cpus}"] * (name not in PACED)


def main(workload: tuple[str, ...] = tuple(FLAGS)) -> None:
    """The best of a noisy search is too high, so it is timed again, in turn with the automatic one.

    Args:
        workload: Which to place.
    """
    for name in workload:

        def rate(placement: str, name: str = name) -> float:
            seconds = SLOW_SECONDS if name in (*PACED, "pong") else SECONDS
            return time_training([*FLAGS[name], *placement.split()], seconds)["steps_per_second"]

        searched = {placement: rate(placement) for placement in rivals(name)}
        best = max(searched, key=searched.__getitem__)
        ratios = [round(rate("") / rate(best), 2) for _ in range(3)]
        record(f"placement/{name}", {"best": best, "ratios": ratios, "searched": searched})


if __name__ == "__main__":
    tyro.cli(main)
