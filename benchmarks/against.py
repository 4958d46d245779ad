"""Single-agent speed beside an earlier commit, in alternating runs. Run it with nothing else running.

python -m benchmarks.against COMMIT
"""

import subprocess
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tyro

from benchmarks.common import ROOT, record
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.throughput import flags_for, time_training

SECONDS = 6


def main(commit: str, /, workload: str = "cartpole", rounds: int = 5) -> None:
    """Args:
    commit: The earlier one.
    workload: One of benchmarks/peers/workloads.py.
    rounds: Runs of each; the median counts.
    """
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        Path(folder, "configs").rename(Path(folder, "axiomrl_configs"))
        # The installed entry points name every family of today.
        subprocess.run(["cp", "-rn", ROOT / "axiomrl_ext", folder], check=True)
        rates: dict[str, list[float]] = {"before": [], "now": []}
        for _ in range(rounds):
            for name, place in {"before": Path(folder), "now": ROOT}.items():
                with chdir(place):  # python -m finds the package here first
                    rates[name].append(
                        time_training(flags_for(WORKLOADS[workload]), SECONDS)["steps_per_second"]
                    )
    ratio = median(rates["now"]) / median(rates["before"])
    record("against", {"commit": commit, "workload": workload, "ratio": round(ratio, 3), **rates})


if __name__ == "__main__":
    tyro.cli(main)
