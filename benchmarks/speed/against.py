"""Speed beside an earlier commit, in alternating runs. Run it with nothing else running.

python -m benchmarks.speed.against COMMIT
"""

import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tyro

from axiomrl.cli.flags import as_flags
from benchmarks.common import ROOT, record
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.speed import replay
from benchmarks.speed.throughput import flags_for, time_training

SECONDS = 8
Rates = dict[str, float]  # steps a second, by the name of the work


def time_flags(name: str, flags: list[object]) -> Rates:
    """Of a whole run."""
    if "--optimizer" in flags and "optimizer:" not in Path("axiomrl/config/settings.py").read_text():
        at = flags.index("--optimizer")  # an earlier commit may know only Adam
        flags = flags[:at] + flags[at + 2 :]
    return {name: time_training(flags, SECONDS)["steps_per_second"]}


TIMERS: dict[str, Callable[[], Rates]] = {
    **{name: partial(time_flags, name, flags_for(work)) for name, work in WORKLOADS.items()},
    **{name: partial(time_flags, name, as_flags(replay.CONTESTS[name])) for name in ("dqn", "sac")},
}


def main(commit: str, /, workload: tuple[str, ...] = tuple(TIMERS), rounds: int = 5) -> None:
    """Args:
    commit: The earlier one.
    workload: Those of benchmarks/peers/workloads.py, dqn or sac.
    rounds: Runs of each; the median of the rounds' ratios counts.
    """
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        Path(folder, "configs").rename(Path(folder, "axiomrl_configs"))
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder, ROOT / "axiomrl"], check=True)
        for name in workload:
            runs: dict[str, list[Rates]] = {"before": [], "now": []}
            for number in range(rounds):
                for side, place in [("before", Path(folder)), ("now", ROOT)][:: (-1) ** number]:
                    with chdir(place):  # Python finds the package here first
                        runs[side].append(TIMERS[name]())
            record(f"against/{name}", {"against": commit, "works": _compared(**runs)})


def _compared(before: list[Rates], now: list[Rates]) -> dict[str, object]:
    works: dict[str, object] = {}
    for work in before[0]:
        earlier, later = ([each[work] for each in runs] for runs in (before, now))
        ratio = median(one / other for one, other in zip(later, earlier, strict=True))
        works[work] = {"ratio": round(ratio, 3), "before": earlier, "now": later}
    return works


if __name__ == "__main__":
    tyro.cli(main)
