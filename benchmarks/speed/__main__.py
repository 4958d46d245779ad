"""Installs the peers, each in a venv of its own, and reproduces every figure about speed.

    python -m benchmarks.speed [PART ...]

Run it with nothing else running. `python -m benchmarks.report` then rewrites the docs.
"""

import subprocess
from functools import partial
from pathlib import Path

import tyro

from benchmarks.common import PEERS, VENVS
from benchmarks.speed import ceiling, compiled_envs, replay, scale, throughput, time_to_score

PARTS = {
    **{name: partial(throughput.hold, name) for name in throughput.CONTESTS},
    "start": throughput.time_start,
    "headline": throughput.hold_headline,
    **{name: partial(replay.hold, name) for name in replay.CONTESTS},
    "rltools": compiled_envs.beside_rltools,
    "rejax": compiled_envs.beside_rejax,
    **{f"{name}-to-score": partial(time_to_score.race, name) for name in time_to_score.RACES},
    "scale": lambda *_: scale.measure(),
    "ceiling": lambda *_: ceiling.measure(),
}


def main(parts: tuple[str, ...] = tuple(PARTS), /, rounds: int = 5, venvs: Path = VENVS) -> None:
    """Args:
    parts: Which to run.
    rounds: Runs of each trainer; the median counts.
    venvs: Where the peers are installed.
    """
    subprocess.run([PEERS / "setup", venvs, "sf", "sb3", "puffer"], check=True)
    for name in parts:
        PARTS[name](venvs, rounds)


if __name__ == "__main__":
    tyro.cli(main)
