"""DQN's and SAC's steps a second beside Stable-Baselines3's, at the same network, batch and replay ratio."""

from pathlib import Path
from statistics import median
from typing import Any

from axiomrl.cli.flags import as_flags
from benchmarks.common import peer_result, record
from benchmarks.replay import with_presets
from benchmarks.throughput import OUR_SECONDS, time_training

CONTESTS: dict[str, dict[str, Any]] = {
    "dqn": {"algo": "dqn", "env": "CartPole-v1", "normalize_obs": False, "total_steps": 10**12},
    "sac": {"algo": "sac", "env": "HalfCheetah-v4", "learning_starts": 256, "total_steps": 10**12},
}
# They act on their networks from the start, as they do for most of a run.
CONTESTS["dqn"]["exploration_share"] = 1e-12
CONTESTS["sac-wide"] = CONTESTS["sac"] | {"config": "mujoco-long"}


def hold(name: str, venvs: Path, rounds: int) -> None:
    settings = CONTESTS[name] | {"device": "cpu"}
    theirs = with_presets(**settings, max_seconds=OUR_SECONDS)
    runs: dict[str, list[dict[str, float]]] = {"axiomrl": [], "sb3 on 1 thread": [], "sb3 on 2 threads": []}
    for _ in range(rounds):
        for threads, done in enumerate(runs.values()):
            done.append(
                peer_result(venvs, "sb3", "replay_sb3.py", theirs, threads, 0)
                if threads
                else time_training([*as_flags(settings)], OUR_SECONDS)
            )
    ours, *rivals = (median(run["steps_per_second"] for run in done) for done in runs.values())
    record(f"speed/{name}", {"ratio": round(ours / max(rivals), 2), "runs": runs})
