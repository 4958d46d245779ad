"""What --deterministic costs, on the cartpole workload."""

from functools import partial

from benchmarks.common import record
from benchmarks.speed.timing import Timer, rates_in_turn, time_ours
from benchmarks.speed.workloads import WORKLOADS, settings_for

WORKERS = (2, 32)


def measure(rounds: int) -> None:
    result = {}
    for count in WORKERS:
        settings = settings_for(WORKLOADS["cartpole"]) | {"num_workers": count}
        timers: dict[str, Timer] = {
            "--no-deterministic": partial(time_ours, settings),
            "--deterministic": partial(time_ours, settings | {"deterministic": True}),
        }
        result[str(count)] = rates_in_turn(timers, rounds)
    record("determinism", {"workers": result})
