"""The axiomrl command: everything but training."""

import json as json_format
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev

import tyro

from axiomrl.cli.bench import run_bench
from axiomrl.cli.terminal import run_command
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError


def main() -> None:
    run_command(_dispatch)


def _dispatch() -> int:
    if sys.argv[1:2] == ["bench"]:  # it has a parser of its own, for the training flags
        return bench()
    return tyro.extras.subcommand_cli_from_dict(
        {"eval": evaluate_run, "check": check_env, "bench": bench},
        prog="axiomrl",
        description="Works with runs and envs. axiomrl-run trains.",
    )


def bench() -> int:
    """Finds how fast this machine trains an env, and with which settings."""
    return run_bench(sys.argv[2:])


def evaluate_run(
    run: Path,
    /,
    episodes: int = 10,
    stochastic: bool = False,
    best: bool = False,
    seed: int = 0,
    env: str = "",
    json: bool = False,
) -> int:
    """Plays episodes with a run's policy, and prints their mean return.

    Args:
        run: A run's folder, or a checkpoint file.
        episodes: How many to play.
        stochastic: Sample actions, instead of taking the likeliest.
        best: Take the best checkpoint, instead of the latest.
        seed: The seed of the envs and of the sampling.
        env: Another env with the same spaces, or the new place of the env's file.
        json: Print one JSON object.
    """
    if episodes < 1 or not 0 <= seed < 2**32:
        raise SettingsError("--episodes must be 1 or more, and --seed from 0 to 4294967295")
    import torch

    from axiomrl.experiment.checkpoints import open_checkpoint
    from axiomrl.experiment.evaluation import evaluate

    torch.set_num_threads(1)  # the batches are small, and a run may be training beside this
    checkpoint = open_checkpoint(run, best)
    if env:
        checkpoint = replace(checkpoint, config=checkpoint.config.replace(env=env))
    with redirect_stdout(sys.stderr):  # what an env prints must not mix with the result
        played = evaluate(checkpoint, episodes, stochastic, seed)
    returns = [episode.episode_return for episode in played]
    result = {
        "mean_return": fmean(returns),
        "std_return": pstdev(returns),
        "episodes": len(played),
        "mean_length": fmean(episode.length for episode in played),
        "steps": checkpoint.tally.steps,
    }
    plain = "Return {mean_return:,.2f} +/- {std_return:,.2f} over {episodes} episodes, after {steps:,} steps."
    print(json_format.dumps(result) if json else plain.format(**result))
    return 0


def check_env(
    env: str,
    /,
    env_kwargs: str = "{}",
    wrappers: tuple[str, ...] = (),
    vectorize: str = "auto",
    steps: int = 1000,
) -> int:
    """Steps an env at random, and reports API faults, values outside its spaces and the cost of a step.

    Args:
        env: A Gymnasium id, module:Id-v0, module:callable or file.py:callable.
        env_kwargs: A JSON object for the env's constructor.
        wrappers: Wrappers to put around it, by import path.
        vectorize: auto checks a single env where there is one; native checks the vector implementation.
        steps: How many steps to take.
    """
    if steps < 1:
        raise SettingsError("--steps must be 1 or more")
    from axiomrl.envs.check import check

    findings = check(Config(env=env, env_kwargs=env_kwargs, wrappers=wrappers, vectorize=vectorize), steps)
    print(*findings.facts, *(f"fault: {fault}" for fault in findings.faults.values()), sep="\n")
    print(f"Faults found: {len(findings.faults) or 'none'}.")
    return 1 if findings.faults else 0


if __name__ == "__main__":
    main()
