"""What --deterministic costs, on the cartpole workload. Run it with nothing else running.

python -m benchmarks.speed.determinism
"""

import tyro

from benchmarks.common import record
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.speed.throughput import flags_for, time_training

SECONDS = 5


def main(workers: tuple[int, ...] = (2, 32), rounds: int = 3) -> None:
    """Args:
    workers: The worker counts to try, each with automatic placement.
    rounds: Alternating runs with and without the flag; the median counts.
    """
    result = {}
    for count in workers:
        rates: dict[str, list[float]] = {"--no-deterministic": [], "--deterministic": []}
        for _ in range(rounds):
            for flag, done in rates.items():
                flags = [*flags_for(WORKLOADS["cartpole"]), "--num-workers", count, flag]
                done.append(time_training(flags, SECONDS)["steps_per_second"])
        result[str(count)] = rates
    record("determinism", {"workers": result})


if __name__ == "__main__":
    tyro.cli(main)
