"""The table of the further algorithms."""

import math
from collections.abc import Callable
from functools import partial
from statistics import fmean, median

from benchmarks.report.many import gap_closed
from benchmarks.report.tables import scores, trial_table
from benchmarks.scores.algorithms import SUITE


def race(runs: list[dict]) -> str:
    def shown(algo: str) -> str:
        by_seed = ", ".join(f"{run[algo]:.0f}" if run[algo] else "never" for run in runs)
        return f"{medians[algo]:.0f} s ({by_seed})"

    medians = {algo: median(run[algo] or math.inf for run in runs) for algo in ("pqn", "dqn")}
    ratio = medians["dqn"] / medians["pqn"]
    return f"{shown('pqn')}; `dqn` takes {shown('dqn')}, or **{ratio:.1f}** times as long"


def beside(other: str, words: str, key: str = "greedy") -> Callable[[list[dict]], str]:
    def describe(runs: list[dict]) -> str:
        return f"{scores(runs, key)}; {words} {scores(SUITE.recorded(other), key)}"

    return describe


def taught(runs: list[dict]) -> str:
    return f"{scores(runs)}; its teacher {scores(runs[:1], 'teacher')}"


def on_a_sparse_task(name: str, runs: list[dict]) -> str:
    plain, rainbow = (SUITE.recorded(f"{algo}-{name}") for algo in ("appo", "rainbow"))
    curious = f"{scores(runs, 'training')} in training, and {scores(runs)} greedy"
    return (
        f"`appo --curiosity rnd` {curious}; without {scores(plain, 'training')}; `rainbow` {scores(rainbow)}"
    )


SPARSE_TASKS = {
    "car": "MountainCar-v0, where never arriving gets -200",
    "maze": "a maze with a step cost, whose best is 0.62",
    "decoy": "a chain with a small reward at its start, whose best is 11",
}
ROWS = {
    "race-cartpole": ("`pqn` until CartPole-v1 475", race),
    "race-acrobot": ("`pqn` until Acrobot-v1 -95", race),
    "pqn-asterix": ("`pqn` on MinAtar Asterix at 10M", scores),
    "rainbow-breakout": ("`rainbow` on MinAtar Breakout at 1M", beside("dqn-breakout", "`dqn`")),
    "crossq-cheetah": ("`crossq` on HalfCheetah-v4 at 60k", scores),
    "crossq-walker": ("`crossq` on Walker2d-v4 at 60k", beside("sac-walker", "`sac` at 100k")),
    "flashsac-cheetah": ("`flashsac` on HalfCheetah-v4 at 100k", scores),
    "flashsac-hopper": ("`flashsac` on Hopper-v4 at 100k", scores),
    "flashsac-walker": ("`flashsac` on Walker2d-v4 at 100k", scores),
    "flashsac-swingup": ("`flashsac` on `playground:CartpoleSwingup` at 500k", scores),
    "ddpg-pendulum": ("`ddpg` on Pendulum-v1 at 20k", scores),
    "fasttd3-stand-ins": ("`fasttd3` on the stand-in simulators at 300k", scores),
    "fasttd3-swingup": ("`fasttd3` on `playground:CartpoleSwingup` at 1M", scores),
    "bits-hindsight": (
        "success of `dqn --hindsight` at flipping 15 bits, at 100k",
        beside("bits", "without", "success"),
    ),
    "fetch-hindsight": (
        "success of `sac --hindsight` on FetchReach-v4 at 15k",
        beside("fetch", "without", "success"),
    ),
    "sparse-rnd": ("`appo --curiosity rnd` on MiniGrid-MultiRoom-N4-S5 at 1M", beside("sparse", "without")),
    **{f"rnd-{name}": (what, partial(on_a_sparse_task, name)) for name, what in SPARSE_TASKS.items()},
    "dagger-hopper": ("`dagger` on Hopper-v4 at 200k", taught),
    "dagger-stand-in": ("`dagger` at 100k, on a stand-in whose teacher saw the `critic` group", taught),
    "qmix-two-step": ("`qmix` on the two-step game, whose best is 8, at 100k", scores),
    "qmix-spread": (
        "`qmix` on simple_spread at 5M",
        lambda runs: f"{scores(runs)}: {gap_closed(fmean(run['greedy'] for run in runs))}",
    ),
}


def algorithms_table() -> str:
    return trial_table(SUITE, ROWS)
