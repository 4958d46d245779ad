"""DQN's and SAC's steps a second beside SB3's and SBX's, at the same network, batch and replay ratio."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import peer_command, with_presets
from benchmarks.speed.timing import Timer, hold_contest, time_ours, time_peer

PEER_SECONDS = 4  # once learning has begun

COMMON = {"device": "cpu", "total_steps": 10**12}
SAC = COMMON | {"algo": "sac", "env": "HalfCheetah-v4", "learning_starts": 256}
CONTESTS: dict[str, dict[str, Any]] = {
    # Each DQN acts on its network from the start, as it does for most of a run.
    "dqn": COMMON | {"algo": "dqn", "env": "CartPole-v1", "normalize_obs": False, "exploration_share": 1e-12},
    "sac": SAC,
    "sac-wide": SAC | {"config": "mujoco-long"},
}
SB3_THREADS = {"dqn": 1, "sac": 1, "sac-wide": 2}  # the faster on two cores


def measure(name: str, venvs: Path, rounds: int) -> None:
    theirs = with_presets(**CONTESTS[name], max_seconds=PEER_SECONDS)
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, CONTESTS[name]),
        "sb3": partial(time_peer, peer_command(venvs, "sb3", "replay_sb3", theirs, SB3_THREADS[name], 0)),
        "sbx": partial(time_peer, peer_command(venvs, "sbx", "replay_sbx", theirs)),
    }
    hold_contest(name, timers, ["sb3", "sbx"], rounds)
