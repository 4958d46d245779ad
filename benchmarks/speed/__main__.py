"""Measures the figures of docs/benchmarks.md. Run it with nothing else running.

    python -m benchmarks.speed [PART ...]

It installs each peer that it needs into a venv of its own. `python -m benchmarks.report` then rewrites the
manual's tables.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import tyro

from benchmarks.common import VENVS, chosen
from benchmarks.speed import (
    ceiling,
    compiled_envs,
    determinism,
    many_workers,
    replay,
    scale,
    simulator,
    throughput,
    time_to_score,
)


def all_parts(venvs: Path, rounds: int) -> dict[str, Callable[[], None]]:
    return {
        **{name: partial(throughput.measure, name, venvs, rounds) for name in throughput.CONTESTS},
        **{name: partial(replay.measure, name, venvs, rounds) for name in replay.CONTESTS},
        "joints": partial(simulator.measure, venvs, rounds),
        "rltools": partial(compiled_envs.beside_rltools, venvs, rounds),
        "rejax": partial(compiled_envs.beside_rejax, venvs, rounds),
        **{
            f"{name}-to-score": partial(time_to_score.race, name, venvs, rounds)
            for name in time_to_score.RACES
        },
        "joints-to-score": partial(simulator.race, venvs, rounds),
        "start": partial(many_workers.measure_start, rounds),
        "headline": partial(many_workers.measure_headline, rounds),
        "determinism": partial(determinism.measure, rounds),
        "scale": scale.measure,
        "ceiling": ceiling.measure,
    }


def main(parts: tuple[str, ...] = ("*",), /, rounds: int = 5, venvs: Path = VENVS) -> None:
    """Args:
    parts: Which parts to run, as names or patterns.
    rounds: Runs of each trainer; the median counts.
    venvs: Where the peers are installed.
    """
    known = all_parts(venvs, rounds)
    for name in chosen(parts, known):
        known[name]()


if __name__ == "__main__":
    tyro.cli(main)
