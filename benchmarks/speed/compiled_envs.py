"""Steps a second beside trainers that compile the env too. AxiomRL steps Gymnasium's, which is Python."""

from functools import partial
from pathlib import Path

from benchmarks.common import peer_command, with_presets
from benchmarks.speed.replay import PEER_SECONDS
from benchmarks.speed.timing import Timer, hold_contest, time_ours, time_peer
from benchmarks.speed.workloads import WORKLOADS, settings_for
from benchmarks.workload import Request

PENDULUM = {"algo": "sac", "env": "Pendulum-v1", "device": "cpu", "learning_starts": 128}


def beside_rltools(venvs: Path, rounds: int) -> None:
    theirs = with_presets(**PENDULUM, max_seconds=PEER_SECONDS)
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, PENDULUM),
        "rltools": partial(time_peer, peer_command(venvs, "rltools", "time_rltools", theirs)),
    }
    hold_contest("rltools", timers, ["rltools"], rounds)


def beside_rejax(venvs: Path, rounds: int) -> None:
    """With separate networks for actor and critic, since rejax has no shared one."""
    work = WORKLOADS["vector"]
    command = peer_command(venvs, "rejax", "time_rejax", Request(work, PEER_SECONDS).as_argument())
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, settings_for(work) | {"critic": "separate"}),
        "rejax": partial(time_peer, command),
    }
    hold_contest("rejax", timers, ["rejax"], rounds)
