"""SAC beside Stable-Baselines3, and learning from datasets beside d3rlpy, from the shipped presets.

python -m benchmarks.scores.replay [TRIAL ...] [--placement='--num-workers 1']
"""

import os
import subprocess
from pathlib import Path
from typing import Any

from axiomrl.cli.flags import as_flags
from benchmarks.common import (
    GREEDY_EPISODES,
    axiomrl_command,
    greedy_return,
    peer_command,
    peer_result,
    with_presets,
)
from benchmarks.scores.trials import Attempt, Suite, Trial, milestones

CHEETAH = {"algo": "sac", "env": "HalfCheetah-v4", "total_steps": 100_000}
TEACHER = ("--algo", "ppo", "--env", "Hopper-v4", "--milestone-every", 100_000)
EARLY_MILESTONES = 3
EPISODES = {"trained": 100, "mixed": 400}


def sac(attempt: Attempt) -> dict[str, Any]:
    return {"greedy": greedy_return(attempt.train(*as_flags(CHEETAH)))}


def sac_of_sb3(attempt: Attempt) -> dict[str, Any]:
    settings = with_presets(**CHEETAH, seed=attempt.seed)
    command = peer_command(attempt.venvs, "sb3", "replay_sb3", settings, 1, GREEDY_EPISODES)
    return {"greedy": peer_result(command)["greedy"]}


def teacher(attempt: Attempt) -> Path:
    return attempt.teacher("teacher", *TEACHER)


def dataset(attempt: Attempt, kind: str) -> str:
    """Of sampled actions. In the mixed one, the teacher takes turns with its first milestones."""
    os.environ["MINARI_DATASETS_PATH"] = str(attempt.work / "datasets")
    run = teacher(attempt)
    name = f"{run.name}/{kind}-v0"
    if not (attempt.work / "datasets" / name).exists():
        players = [*milestones(run)[: EARLY_MILESTONES * (kind == "mixed")], run]
        flags = ("--dataset", name, "--episodes", EPISODES[kind], "--stochastic")
        subprocess.run(axiomrl_command("record", *players, *flags), check=True)
    return name


def cloned(attempt: Attempt) -> dict[str, Any]:
    run = attempt.train("--algo", "bc", "--dataset", dataset(attempt, "trained"))
    return {"greedy": greedy_return(run), "teacher": greedy_return(teacher(attempt))}


def from_the_mix(attempt: Attempt) -> dict[str, Any]:
    flags = ("--dataset", dataset(attempt, "mixed"))
    return {
        algo: greedy_return(attempt.train("--algo", algo, *flags, suffix=f"-{algo}"))
        for algo in ("bc", "iql")
    }


def iql_of_d3rlpy(attempt: Attempt) -> dict[str, Any]:
    settings = with_presets(algo="iql", env="Hopper-v4", dataset=dataset(attempt, "mixed"), seed=attempt.seed)
    return peer_result(peer_command(attempt.venvs, "d3rlpy", "iql_d3rlpy", settings, GREEDY_EPISODES))


SUITE = Suite(
    "replay",
    {
        "sac": Trial(sac),
        "sac-sb3": Trial(sac_of_sb3),
        "cloned": Trial(cloned),
        "mixed": Trial(from_the_mix),
        "mixed-d3rlpy": Trial(iql_of_d3rlpy, seeds=(1,)),
    },
)

if __name__ == "__main__":
    SUITE.main()
