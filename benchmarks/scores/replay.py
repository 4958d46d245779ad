"""SAC beside Stable-Baselines3, and learning from datasets beside d3rlpy, from the shipped presets.

python -m benchmarks.scores.replay [TRIAL ...] [--placement='--num-workers 1']
"""

import os
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

from axiomrl.cli.flags import as_flags
from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.merging import for_new_run
from benchmarks.common import GREEDY_EPISODES, axiomrl_command, greedy_return, peer_result
from benchmarks.scores.trials import Attempt, Suite, Trial

CHEETAH = {"algo": "sac", "env": "HalfCheetah-v4", "total_steps": 100_000}
TEACHER = ("--algo", "ppo", "--env", "Hopper-v4", "--milestone-every", 100_000)
EARLY_MILESTONES = 3
EPISODES = {"trained": 100, "mixed": 400}


def with_presets(**settings: Any) -> str:
    """Every setting, as the JSON that a peer's script takes."""
    return for_new_run(Config(**settings), {}).model_dump_json()


def sac(attempt: Attempt) -> dict[str, Any]:
    return {"greedy": greedy_return(attempt.train(*as_flags(CHEETAH)))}


def sac_of_sb3(attempt: Attempt) -> dict[str, Any]:
    settings = with_presets(**CHEETAH, seed=attempt.seed)
    return {
        "greedy": peer_result(attempt.venvs, "sb3", "replay_sb3.py", settings, 1, GREEDY_EPISODES)["greedy"]
    }


def teacher(attempt: Attempt) -> Path:
    """One for all of the seeds that are reported, and one for each hundred above them."""
    return replace(attempt, name="teacher", seed=max(1, attempt.seed // 100 * 100)).train(*TEACHER)


def dataset(attempt: Attempt, kind: str) -> str:
    """Of sampled actions. In the mixed one, the teacher takes turns with its first milestones."""
    os.environ["MINARI_DATASETS_PATH"] = str(attempt.work / "datasets")
    run = teacher(attempt)
    name = f"{run.name}/{kind}-v0"
    if not (attempt.work / "datasets" / name).exists():
        milestones = sorted(
            run.glob("checkpoints/milestone-*.pt"), key=lambda file: int(file.stem.split("-")[1])
        )
        players = [*milestones[: EARLY_MILESTONES * (kind == "mixed")], run]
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
    return peer_result(attempt.venvs, "d3rlpy", "iql_d3rlpy.py", settings, GREEDY_EPISODES)


SUITE = Suite(
    "replay",
    {
        "sac": Trial(sac, seeds=(1, 2, 3)),
        "sac-sb3": Trial(sac_of_sb3, seeds=(1, 2, 3)),
        "cloned": Trial(cloned, seeds=(1, 2, 3)),
        "mixed": Trial(from_the_mix, seeds=(1, 2, 3)),
        "mixed-d3rlpy": Trial(iql_of_d3rlpy),
    },
)

if __name__ == "__main__":
    SUITE.main()
