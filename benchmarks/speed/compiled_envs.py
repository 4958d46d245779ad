"""Steps a second beside trainers that compile the env too. Ours steps Gymnasium's, which is Python."""

from functools import partial
from pathlib import Path

from benchmarks.common import peer_result
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.scores.replay import with_presets
from benchmarks.speed.replay import PEER_SECONDS
from benchmarks.speed.throughput import Timer, alternate, settings_for, time_ours

PENDULUM = {
    "algo": "sac",
    "env": "Pendulum-v1",
    "device": "cpu",
    "learning_starts": 128,
    "total_steps": 10**12,
}


def beside_rltools(venvs: Path, rounds: int) -> None:
    theirs = with_presets(**PENDULUM, max_seconds=PEER_SECONDS)
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, PENDULUM),
        "rltools": partial(peer_result, venvs, "rltools", "peer_rltools.py", theirs),
    }
    alternate("rltools", timers, ["rltools"], rounds)


def beside_rejax(venvs: Path, rounds: int) -> None:
    """With separate networks for actor and critic, since rejax has no shared one."""
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, settings_for(WORKLOADS["vector"]) | {"critic": "separate"}),
        "rejax": partial(peer_result, venvs, "rejax", "peer_rejax.py", PEER_SECONDS),
    }
    alternate("rejax", timers, ["rejax"], rounds)
