"""DQN's and SAC's steps a second beside SB3's and SBX's, at the same network, batch and replay ratio."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import peer_result
from benchmarks.scores.replay import with_presets
from benchmarks.speed.throughput import Timer, alternate, time_ours

PEER_SECONDS = 4  # once learning has begun

CONTESTS: dict[str, dict[str, Any]] = {
    "dqn": {"algo": "dqn", "env": "CartPole-v1", "normalize_obs": False, "total_steps": 10**12},
    "sac": {"algo": "sac", "env": "HalfCheetah-v4", "learning_starts": 256, "total_steps": 10**12},
}
# They act on their networks from the start, as they do for most of a run.
CONTESTS["dqn"]["exploration_share"] = 1e-12
CONTESTS["sac-wide"] = CONTESTS["sac"] | {"config": "mujoco-long"}
SB3_THREADS = {"dqn": 1, "sac": 1, "sac-wide": 2}  # the faster on two cores


def hold(name: str, venvs: Path, rounds: int) -> None:
    settings = CONTESTS[name] | {"device": "cpu"}
    theirs = with_presets(**settings, max_seconds=PEER_SECONDS)
    timers: dict[str, Timer] = {
        "axiomrl": partial(time_ours, settings),
        "sb3": partial(peer_result, venvs, "sb3", "replay_sb3.py", theirs, SB3_THREADS[name], 0),
        "sbx": partial(peer_result, venvs, "sbx", "replay_sbx.py", theirs),
    }
    alternate(name, timers, ["sb3", "sbx"], rounds)
