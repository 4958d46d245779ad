"""Really tries an algorithm with a feature of docs/features.md: python -m tests.crossing ALGO FEATURE."""

import shlex
import sys
from functools import partial
from pathlib import Path

import torch

import axiomrl
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.cli.flags import parse_flags
from tests.commands import axiomrl_command
from tests.running import SMALL, latest_checkpoint, weights_of
from tests.toy_envs import EitherActions
from tests.toy_games import EitherTeam

NEED_BOX = ("sac", "td3", "iql")
QUICK = SMALL | {
    "total_steps": 200,
    "hidden": 8,
    "minibatches": 2,
    "learning_starts": 40,
    "replay_ratio": 0.1,
}
IN_PROCESSES = {"serial": False, "num_workers": 2}


def settings_for(algo, feature):
    """The plainest that the algorithm takes, apart from the feature."""
    box = feature == "Box actions" or (algo in NEED_BOX and feature not in ("Discrete actions", "masks"))
    many = feature in ("many agents", "several policies", "--self-play")
    many |= algo == "mappo" and feature != "one agent"
    kwargs = {"box": box, "masked": feature == "masks"}
    settings = QUICK | {"algo": algo, "env": EitherTeam if many else EitherActions, "env_kwargs": kwargs}
    if find_algorithm(algo).learns_from == "dataset":
        settings |= {"dataset": _recorded(kwargs), "batch_size": 8, "eval_every": 10**6, "eval_episodes": 1}
    if feature == "several policies":
        settings["policies"] = {"left": "one", "right": "other"}
    given = parse_flags(shlex.split(feature)).given() if feature.startswith("--") else {}
    return settings | {"serial": True} | (IN_PROCESSES if given.keys() & {"ray", "learners"} else {}) | given


def attempt(algo, feature):
    """Raises SettingsError if the pair is refused, and anything else if it does not work."""
    settings = settings_for(algo, feature)
    run = axiomrl.train(**settings, run_dir="run", keep_checkpoints=2)
    assert (run.status, run.restarts) == ("finished", 0) and run.steps >= 200 and run.gradient_steps > 0
    first, last = torch.load("run/checkpoints/step-0.pt"), latest_checkpoint("run")
    assert len(last["algorithms"]) == 1 + (feature in ("several policies", "--population 2"))
    for before, after in zip(first["algorithms"], last["algorithms"], strict=True):
        trained = [name for name in after["policy"] if name.startswith("actor.")]
        assert trained and not any(before["policy"][name].equal(after["policy"][name]) for name in trained)
    AFTERWARDS.get(feature, lambda *_: None)(run, settings)


def _resumes(run, settings):
    resumed = axiomrl.train(run_dir="run", total_steps=2 * run.steps)
    assert resumed.steps >= 2 * run.steps and resumed.gradient_steps > run.gradient_steps


def _repeats_in_processes(run, settings):
    axiomrl.train(**settings | IN_PROCESSES, run_dir="apart")
    axiomrl.train("apart/config.yaml", serial=True, run_dir="again")
    assert weights_of("apart").equal(weights_of("again"))


def _evaluates(run, settings):
    axiomrl_command("eval", "run", "--episodes", 2)


def _exports(suffix, run, settings):
    axiomrl_command("export", "run", "--output", f"policy{suffix}")  # which checks it against the live one
    assert Path(f"policy{suffix}").exists()


def _came_from_a_node(run, settings):
    assert "local" not in run.node_steps and sum(run.node_steps.values()) == run.steps


AFTERWARDS = {
    "resuming": _resumes,
    "--deterministic": _repeats_in_processes,
    "eval": _evaluates,
    "masks": _evaluates,
    "export to .pt2": partial(_exports, ".pt2"),
    "export to .onnx": partial(_exports, ".onnx"),
    "--ray local": _came_from_a_node,
}


def _recorded(kwargs):
    teacher = QUICK | {"env": EitherActions, "env_kwargs": kwargs, "total_steps": 1, "serial": True}
    axiomrl.train(**teacher, run_dir="teacher")
    axiomrl_command("record", "teacher", "--dataset", "taught-v0", "--episodes", 5, "--stochastic")
    return "taught-v0"


if __name__ == "__main__":
    attempt(*sys.argv[1:])
