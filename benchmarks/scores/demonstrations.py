"""Learning from demonstrations, within a cost limit, and from mirror images, each from its preset.

python -m benchmarks.scores.demonstrations [TRIAL ...] [--placement=--serial]
"""

import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import axiomrl
from axiomrl.cli.flags import as_flags
from axiomrl.config.files import read_preset
from axiomrl.storage.folder import read_lines
from benchmarks.common import axiomrl_command, peer_command, peer_result, read_summary
from benchmarks.scores.trials import Attempt, Suite, Trial, milestones

HOPPER, PENDULUM, CARTPOLE, ACROBOT = "Hopper-v4", "Pendulum-v1", "CartPole-v1", "Acrobot-v1"
# What each env's teacher is trained with. Its first milestones are its weaker selves.
TEACHERS = {
    HOPPER: ("--total-steps", 500_000, "--milestone-every", 25_000),
    PENDULUM: ("--algo", "sac", "--milestone-every", 1500),
    CARTPOLE: ("--total-steps", 200_000),
    ACROBOT: ("--total-steps", 100_000, "--milestone-every", 2000),
}
EPISODES = {HOPPER: 20, PENDULUM: 100, CARTPOLE: 100, ACROBOT: 100}  # of a score
MIDDLING_RETURN = 1300  # on Hopper, where standing still gets 1,000
# What the preset changes for a run with a dataset. An arm with these alone shows what the data add.
DATASET_SETTINGS = {
    name: value
    for name, value in read_preset("mujoco", "sac", has=["dataset"]).items()
    if value != read_preset("mujoco", "sac").get(name)
}
OFFLINE_SAMPLES = 1_000_000
ONE_SIDE, MIRROR = "tests.limited_tasks:OneSide", "tests.limited_tasks:mirror_line"


def greedy(run: Path, env: str) -> float:
    return axiomrl.evaluate(run, EPISODES[env])["greedy_return"]


def teacher(attempt: Attempt, env: str) -> Path:
    return attempt.teacher(f"teacher-{env}", "--env", env, *TEACHERS[env])


def recorded(file: Path, players: list[Path], episodes: int, *flags: str) -> Path:
    if not file.exists():
        command = axiomrl_command("record", *players, "--dataset", file, "--episodes", episodes, *flags)
        subprocess.run(command, check=True)
    return file


def mixed_dataset(attempt: Attempt, env: str) -> Path:
    """200 episodes of sampled actions, in equal parts from the teacher and its first three milestones."""
    run = teacher(attempt, env)
    return recorded(run.with_name(f"{run.name}-mixed.npz"), [*milestones(run)[:3], run], 200, "--stochastic")


def mean_return(dataset: Path) -> float:
    with np.load(dataset) as arrays:
        return float(arrays["rewards"].sum() / (arrays["terminals"] | arrays["timeouts"]).sum())


def with_a_dataset(attempt: Attempt) -> dict[str, Any]:
    """The steps until a greedy evaluation passes the greedy return of the policy that made the dataset."""
    run = teacher(attempt, HOPPER)
    middling = next(file for file in milestones(run) if greedy(file, HOPPER) >= MIDDLING_RETURN)
    dataset = recorded(run.with_name(f"{run.name}-middling.npz"), [middling], 100)
    result = {"middling": greedy(middling, HOPPER)}
    until = ("--eval-metric", "greedy_return", "--eval-target", result["middling"], "--total-steps", 100_000)
    flags = ("--algo", "sac", "--env", HOPPER, "--eval-every", 2500, "--eval-episodes", 5, *until)
    ways = {"with": ("--dataset", dataset), "without": (), "settings_alone": as_flags(DATASET_SETTINGS)}
    for name, own in ways.items():
        lines = read_lines(attempt.train(*flags, *own, suffix=f"-{name}") / "evaluations.jsonl")
        result[name] = next(
            (line["steps"] for line in lines if line["greedy_return"] >= result["middling"]), None
        )
    return result


def fine_tuned(attempt: Attempt) -> dict[str, Any]:
    """Every evaluation of both runs plays the same 20 starts."""
    evaluated = ("--eval-episodes", 20, "--eval-metric", "greedy_return")
    data = ("--env", PENDULUM, "--dataset", mixed_dataset(attempt, PENDULUM), "--total-steps", 3e6)
    offline = attempt.train("--algo", "iql", *data, *evaluated, "--eval-every", 3e6, suffix="-iql")
    online = attempt.train("--algo", "sac", "--init-from", offline, *evaluated, "--eval-every", 1000)
    before, after = (
        [line["greedy_return"] for line in read_lines(run / "evaluations.jsonl")] for run in (offline, online)
    )
    return {"offline": before[-1], "lowest": min(after), "last": after[-1]}


def conservative(env: str, attempt: Attempt) -> dict[str, Any]:
    dataset = mixed_dataset(attempt, env)
    flags = ("--env", env, "--dataset", dataset, "--total-steps", OFFLINE_SAMPLES, "--eval-every", 1e9)
    runs = {algo: attempt.train("--algo", algo, *flags, suffix=f"-{algo}") for algo in ("cql", "bc")}
    return {algo: greedy(run, env) for algo, run in runs.items()} | {"dataset": mean_return(dataset)}


def cql_of_d3rlpy(env: str, attempt: Attempt) -> dict[str, Any]:
    arguments = (env, mixed_dataset(attempt, env), OFFLINE_SAMPLES, attempt.seed, EPISODES[env])
    return peer_result(peer_command(attempt.venvs, "d3rlpy", "cql_d3rlpy", *arguments))


def imitated(env: str, steps: float, ways: tuple[str, ...], attempt: Attempt) -> dict[str, Any]:
    run = teacher(attempt, env)
    dataset = recorded(run.with_name(f"{run.name}-five.npz"), [run], 5)
    imitating = ("--imitate", dataset, "--total-steps", steps)
    flags = {
        "actions": imitating,
        "observations": (*imitating, "--no-imitate-actions"),
        "bc": ("--algo", "bc", "--dataset", dataset, "--total-steps", 2e6, "--eval-every", 1e9),
    }
    runs = {way: attempt.train("--env", env, *flags[way], suffix=f"-{way}") for way in (*ways, "bc")}
    return {way: greedy(own, env) for way, own in (runs | {"teacher": run}).items()}


def under_a_speed_limit(attempt: Attempt) -> dict[str, Any]:
    """best.pt plays new episodes, in the way that was chosen for it."""
    task = ("--env", "HalfCheetah-v4", "--wrappers", "tests.limited_tasks:SpeedLimit", "--total-steps", 2e6)
    run = attempt.train(*task, "--cost-key", "cost", "--cost-limit", 25, "--eval-every", 200_000)
    kept = [line for line in read_lines(run / "evaluations.jsonl") if not line["over_cost_limit"]]
    way = max(kept, key=lambda line: line["mean_return"])["stochastic"]
    result = axiomrl.evaluate(run, 20, best=True, stochastic=way, seed=10_000)
    last = read_lines(run / "metrics.jsonl")[-1]
    training = {"training": read_summary(run)["episode_return"], "training_cost": last["info/cost/sum"]}
    return {"best": result["mean_return"], "cost": result["info/cost/sum"]} | training


def other_side(attempt: Attempt) -> dict[str, Any]:
    mirrored = ("--symmetry", MIRROR)
    recurrent = ("--rnn", "gru", "--rollout", 8, "--env-kwargs", '{"shown": 1}')
    flags = {
        "samples": mirrored,
        "loss": (*mirrored, "--no-symmetry-samples", "--symmetry-loss", 1),
        "gru": (*mirrored, *recurrent),
        "plain": (),
    }
    result = {}
    for way, own in flags.items():
        run = attempt.train("--env", ONE_SIDE, "--total-steps", 100_000, *own, suffix=f"-{way}")
        result[way] = axiomrl.evaluate(run, 100, env_kwargs={"side": -1})["greedy_return"]
    return result | {"own_side": axiomrl.evaluate(run, 100)["greedy_return"]}


SUITE = Suite(
    "demonstrations",
    {
        "with-a-dataset": Trial(with_a_dataset),
        "fine-tuned": Trial(fine_tuned),
        "cql-acrobot": Trial(partial(conservative, ACROBOT)),
        "cql-pendulum": Trial(partial(conservative, PENDULUM)),
        "cql-acrobot-d3rlpy": Trial(partial(cql_of_d3rlpy, ACROBOT), seeds=(1,)),
        "cql-pendulum-d3rlpy": Trial(partial(cql_of_d3rlpy, PENDULUM), seeds=(1,)),
        "imitate-cartpole": Trial(partial(imitated, CARTPOLE, 2e5, ("actions", "observations"))),
        "imitate-hopper": Trial(partial(imitated, HOPPER, 1e6, ("actions",))),
        "speed-limit": Trial(under_a_speed_limit),
        "other-side": Trial(other_side),
    },
)


if __name__ == "__main__":
    SUITE.main()
