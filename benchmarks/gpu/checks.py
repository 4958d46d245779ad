"""The training checks: each must reach a known return, which is measured where no GPU can be seen."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.common import axiomrl_command
from benchmarks.gpu.inventory import ONNX
from benchmarks.gpu.jobs import NO_GPU, Failed, Result, Shell
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.probes import DATASET
from benchmarks.gpu.training import RUN, arm_settings, train

# Several checks run at once, so none may claim CPUs for itself.
# Networks this small would act in their workers, and leave the GPU's inference unchecked.
PLACEMENT = {"num_workers": 2, "inference": "central", "pin_cpus": False, "learner_threads": 1}


@dataclass(frozen=True)
class Check:
    """A short run, the greedy return that it must reach, and what else must hold of it."""

    settings: dict[str, Any]
    least: float = 0.9  # the best is 1, and chance about 1/3
    needs: tuple[str, ...] = ()
    then: Callable[[Shell, Machine, dict], None] | None = None  # is given the run's summary
    eval_flags: tuple[str, ...] = ()
    episodes: int = 200


def run_check(check: Check, arm: str | None, machine: Machine, shell: Shell) -> Result:
    """Runs a check as one of the two arms or, with None, as the defaults have it."""
    if missing := machine.own.lacks(check.needs):
        return Result("not installed", missing)
    if "learners" in check.settings and len(machine.own.gpus) == 1:
        return Result("not run", "needs two GPUs")
    if "dataset" in check.settings:
        shell.run([sys.executable, "-m", "benchmarks.gpu.probes", check.settings["algo"]])
    summary = train(shell, machine, PLACEMENT | check.settings | (arm_settings(arm, machine) if arm else {}))
    if summary["status"] != "finished" or summary["steps"] < check.settings["total_steps"]:
        raise Failed(f"{summary['status']} at {summary['steps']:,} steps")
    if check.then:
        check.then(shell, machine, summary)
    evaluate = axiomrl_command("eval", RUN, "--json", "--episodes", check.episodes, *check.eval_flags)
    reached = shell.ask(evaluate, NO_GPU)["mean_return"]
    if not reached >= check.least:
        raise Failed(f"return {reached:.2f}, below {check.least}")
    return Result("passed", episode_return=reached)


def _resumes(shell: Shell, machine: Machine, first: dict) -> None:
    """A few more steps add gradient steps only if the counters, and any replay, came back."""
    second = train(shell, machine, {"total_steps": first["steps"] + REPLAY["learning_starts"] // 2})
    if not first["gradient_steps"] < second["gradient_steps"] < 1.5 * first["gradient_steps"]:
        raise Failed(f"gradient steps went from {first['gradient_steps']} to {second['gradient_steps']}")


def _exports(file: str, shell: Shell, machine: Machine, summary: dict) -> None:
    shell.run(axiomrl_command("export", RUN, "--output", file), NO_GPU)  # which checks it against the policy
    if not (shell.folder / file).exists():
        raise Failed(f"export wrote no {file}")


def _copied_members(shell: Shell, machine: Machine, summary: dict) -> None:
    if not json.loads((shell.folder / RUN / "population.json").read_text())["changes"]:
        raise Failed("no member copied another")


# fmt: off
QUIZ = {
    "env": "tests.probes:Quiz", "num_envs": 32, "rollout": 8, "minibatches": 2, "gamma": 0.5, "lr": 3e-3,
    "total_steps": 12_000,
}
REPLAY = {
    "algo": "dqn", "env": "tests.probes:Quiz", "num_envs": 8, "rollout": 8, "batch_size": 64, "hidden": 32,
    "learning_starts": 400, "replay_size": 10_000, "replay_ratio": 0.2, "target_rate": 0.1, "n_step": 1,
    "gamma": 0.3, "lr": 0.01, "lr_schedule": "linear", "total_steps": 3000,
}
OFFLINE = {
    "env": "tests.probes:Quiz", "dataset": DATASET, "batch_size": 64, "hidden": 32, "gamma": 0.3, "lr": 0.01,
    "eval_every": 10**6, "eval_episodes": 1, "total_steps": 25_000,
}
RECALL = {
    "env": "tests.probes:Recall", "num_envs": 64, "rollout": 16, "minibatches": 2, "rnn_size": 32,
    "hidden": 32, "critic": "shared", "gae_lambda": 0.95, "lr": 0.01, "total_steps": 60_000,
}
# fmt: on
POINT = QUIZ | {"env": "tests.simulators:Undeclared", "rollout": 16, "gamma": 0.9, "total_steps": 40_000}
POINT_FROM_REPLAY = {"algo": "sac", "env": "tests.simulators:OlderNames", "gamma": 0.9, "total_steps": 8000}
BITS = {"env": "tests.known_tasks:BitFlip", "env_kwargs": {"bits": 5}, "gamma": 0.8, "total_steps": 5000}
TWO_STEP = {"env": "tests.known_tasks:TwoStep", "gamma": 0.99}
TAUGHT = {"env": "tests.simulators:NoFinal", "teacher": "benchmarks.gpu.probes:homing"}
SERIAL = {"serial": True, "num_workers": 1}
BOX = {"env": "tests.probes:BoundedActions"}  # ignoring the cue earns 0.56 at most
PIXELS = QUIZ | {"env": "tests.toy_envs:Pixels", "critic": "shared", "lr": 3e-4, "total_steps": 4000}
OPPOSITES = QUIZ | {"env": "tests.toy_games:Opposites", "policies": {"left_*": "left"}}
DUEL = QUIZ | {"env": "tests.toy_games:Duel"}
# The best play beats two random moves in three.
AGAINST_RANDOM = {"least": 0.55, "needs": ("pettingzoo",), "eval_flags": ("--opponent", "random")}
MINARI = ("minari", "h5py", "PIL")

# Each of these runs in both arms.
ALGORITHMS = {
    **{algo: Check(QUIZ | {"algo": algo}) for algo in ("appo", "impala", "ppo", "a2c")},
    "mappo": Check(OPPOSITES | {"algo": "mappo"}, needs=("pettingzoo",)),
    "pqn": Check(QUIZ | {"algo": "pqn"}),
    "qmix": Check(QUIZ | TWO_STEP | {"algo": "qmix"}, 7, ("pettingzoo",)),
    "dagger": Check(QUIZ | TAUGHT | {"algo": "dagger"}, 42),
    "dqn": Check(REPLAY),
    "rainbow": Check(REPLAY | {"algo": "rainbow"}),
    "crossq": Check(
        REPLAY | BOX | {"algo": "crossq", "actor_delay": 1, "critic_hidden": 32, "total_steps": 6000}, 0.75
    ),
    "fasttd3": Check(REPLAY | BOX | {"algo": "fasttd3", "lr": 3e-3, "total_steps": 6000}, 0.75),
    "flashsac": Check(
        REPLAY | BOX | {"algo": "flashsac", "hidden": 16, "critic_hidden": 16, "actor_delay": 1, "lr": 0.01},
        0.75,
    ),
    "ddpg": Check(REPLAY | BOX | {"algo": "ddpg", "lr": 3e-3, "initial_std": 0.3}, 0.75),
    "cql": Check(OFFLINE | {"algo": "cql"}, needs=MINARI),
    "sac": Check(REPLAY | BOX | {"algo": "sac", "lr": 0.03, "activation": "tanh"}, 0.75),
    "td3": Check(REPLAY | BOX | {"algo": "td3", "lr": 3e-3, "initial_std": 0.3}, 0.75),
    "bc": Check(OFFLINE | {"algo": "bc"}, needs=MINARI),
    "iql": Check(OFFLINE | BOX | {"algo": "iql", "advantage_scale": 100}, 0.75, MINARI),
}
FEATURES = {
    "gru": Check(RECALL | {"rnn": "gru"}),
    "lstm": Check(RECALL | {"rnn": "lstm"}),
    "Box actions": Check(QUIZ | BOX | {"total_steps": 20_000}, 0.75),
    "pixels in bf16": Check(PIXELS | {"precision": "bf16"}),
    "pixels in fp32": Check(PIXELS | SERIAL | {"precision": "fp32"}),
    "masks": Check(QUIZ | {"env": "tests.probes:SparseMask"}),
    "masks in replay": Check(REPLAY | SERIAL | {"env": "tests.probes:SparseMask"}),
    "many agents": Check(DUEL | SERIAL, **AGAINST_RANDOM),
    "several policies": Check(QUIZ | {"env": "tests.toy_games:Unlike"}, needs=("pettingzoo",)),
    "self-play": Check(DUEL | {"self_play": True}, **AGAINST_RANDOM),
    "population": Check(
        QUIZ | {"population": 2, "population_every": 4000, "total_steps": 20_000}, then=_copied_members
    ),
    "prioritised n-step replay": Check(REPLAY | SERIAL | {"prioritized": True, "n_step": 3}),
    "stacked-frame replay": Check(
        REPLAY | SERIAL | {"env": "benchmarks.gpu.probes:stacked_quiz", "frame_stack": 2, "encoder": "mlp"}
    ),
    "saved replay": Check(REPLAY | SERIAL | {"save_replay": True}, then=_resumes),
    "resuming": Check(QUIZ | SERIAL, then=_resumes),
    "history": Check(RECALL | {"history": 10}),
    "schedules and kl-stop": Check(QUIZ | {"clip": "0.3..0.1", "gamma": "0.3..0.6", "kl_stop": 0.05}),
    "curiosity": Check(QUIZ | {"curiosity": "rnd"}),
    "hindsight": Check(REPLAY | SERIAL | BITS | {"hindsight": True}, -2.5),
    "serial": Check(QUIZ | SERIAL),
    "automatic inference": Check(QUIZ | {"inference": "auto"}),
    "local inference": Check(QUIZ | {"inference": "local"}),
    "central inference": Check(QUIZ | {"inference": "central", "inference_workers": 2}),
    "eval while training": Check(QUIZ | {"eval_every": 6000}, eval_flags=("--best",)),
    "export to .pt2": Check(QUIZ | SERIAL, then=partial(_exports, "policy.pt2")),
    "export to .onnx": Check(QUIZ | SERIAL, needs=ONNX, then=partial(_exports, "policy.onnx")),
    "simulator": Check(POINT | {"eval_every": 20_000}, 42),
    "simulator with replay": Check(REPLAY | POINT_FROM_REPLAY, 35),
    "simulator with recurrence": Check(  # most envs' first episode shows no cue, so it plays many
        RECALL | {"env": "tests.simulators:Recall", "rnn": "gru"}, episodes=2000
    ),
    "two learners": Check(QUIZ | {"learners": 2, "cuda_graphs": False}),
}
