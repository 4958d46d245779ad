"""The tables of scores: for each task, a line for each way of training and for each baseline."""

import math
from functools import reduce
from operator import getitem
from statistics import fmean
from typing import NamedTuple

from benchmarks.report.tables import NOT_MEASURED, by_seed, number, table
from benchmarks.scores import (
    algorithms,
    demonstrations,
    inputs,
    many,
    memory,
    mjlab,
    replay,
    simulators,
    tasks,
)
from benchmarks.scores.trials import STAND_INS, Suite


class Line(NamedTuple):
    policy: str
    steps: str
    trial: str
    key: str = "greedy"  # of the score in the trial's result; a slash leads into a nested dict
    is_baseline: bool = False  # it is the same for every seed


def baseline(policy: str, trial: str, key: str) -> Line:
    return Line(policy, "", trial, key, is_baseline=True)


def sparse_task(name: str) -> list[Line]:
    return [
        Line("`appo --curiosity rnd`", "500k", f"rnd-{name}"),
        Line("`appo --curiosity rnd`, training return", "500k", f"rnd-{name}", "training"),
        Line("`appo`, training return", "500k", f"appo-{name}", "training"),
        Line("`rainbow`", "200k", f"rainbow-{name}"),
    ]


def mixed_dataset(trial: str) -> list[Line]:
    return [
        Line("`cql`", "1M", trial, "cql"),
        Line("`bc`", "1M", trial, "bc"),
        Line("d3rlpy's CQL", "1M", f"{trial}-d3rlpy"),
        baseline("the dataset's own episodes", trial, "dataset"),
    ]


def with_and_without_hindsight(algo: str, steps: str, trial: str) -> list[Line]:
    return [
        Line(f"`{algo} --hindsight`", steps, f"{trial}-hindsight", "success"),
        Line(f"`{algo}`", steps, trial, "success"),
    ]


def together_and_alone(task: str) -> list[Line]:
    return [
        Line("`appo` on both tasks", "1M", "pendulum-appo", task),
        Line("`appo` on this task alone", "500k", "pendulum-appo", f"{task} alone"),
    ]


Tasks = dict[str, list[Line]]

ALGORITHMS: Tasks = {
    "HalfCheetah-v4": [
        Line("`flashsac`", "100k", "flashsac-cheetah"),
        Line("`crossq`", "60k", "crossq-cheetah"),
    ],
    "Hopper-v4": [
        Line("`flashsac`", "100k", "flashsac-hopper"),
        Line("`dagger`", "200k", "dagger-hopper"),
        baseline("`dagger`'s teacher", "dagger-hopper", "teacher"),
    ],
    "Walker2d-v4": [
        Line("`flashsac`", "100k", "flashsac-walker"),
        Line("`crossq`", "60k", "crossq-walker"),
        Line("`sac`", "100k", "sac-walker"),
    ],
    "Pendulum-v1": [Line("`ddpg`", "20k", "ddpg-pendulum")],
    "`playground:CartpoleSwingup`": [
        Line("`flashsac`", "500k", "flashsac-swingup"),
        Line("`fasttd3`", "1M", "fasttd3-swingup"),
    ],
    "a stand-in simulator": [
        Line("`fasttd3`", "300k", "fasttd3-stand-ins"),
        Line("`dagger`", "100k", "dagger-stand-in"),
        baseline(
            "`dagger`'s teacher, which also sees the critic's observations", "dagger-stand-in", "teacher"
        ),
    ],
    "`pgx:minatar-asterix`": [Line("`pqn`", "10M", "pqn-asterix")],
    "`pgx:minatar-breakout`": [
        Line("`rainbow`", "1M", "rainbow-breakout"),
        Line("`dqn`", "1M", "dqn-breakout"),
    ],
    "the two-step game (best: 8)": [Line("`qmix`", "100k", "qmix-two-step")],
    "simple_spread": [Line("`qmix`", "5M", "qmix-spread")],
    "seconds until 475 on CartPole-v1": [
        Line(f"`{algo}`", "", "race-cartpole", algo) for algo in ("pqn", "dqn")
    ],
    "seconds until -95 on Acrobot-v1": [
        Line(f"`{algo}`", "", "race-acrobot", algo) for algo in ("pqn", "dqn")
    ],
}
SPARSE: Tasks = {
    "MountainCar-v0 (never arriving: -200)": sparse_task("car"),
    "a maze with a step cost (best: 0.62)": sparse_task("maze"),
    "a chain with a decoy reward (best: 11)": sparse_task("decoy"),
    "MiniGrid-MultiRoom-N4-S5 (best: about 0.77)": [
        Line("`appo --config minigrid-sparse --curiosity rnd`", "1M", "sparse-rnd"),
        Line("`appo --config minigrid-sparse`", "1M", "sparse"),
    ],
    "flipping 15 bits, success rate": with_and_without_hindsight("dqn --n-step 1", "100k", "bits"),
    "FetchReach-v4, success rate": with_and_without_hindsight("sac", "15k", "fetch"),
}
MEMORY: Tasks = {
    "RepeatPreviousMedium (best: 1)": [
        Line("`appo --rnn transformer`", "5M", "RepeatPreviousMedium-transformer")
    ],
    "CartPole without velocities": [Line("`dqn --rnn gru`", "500k", "CartPole-positions-dqn")],
    "Pendulum without velocities": [Line("`sac --rnn gru`", "40k", "Pendulum-positions-sac")],
}
MANY: Tasks = {
    "simple_spread": [
        Line("`mappo`", "1.2M", "spread", "mappo"),
        baseline("a scripted policy", "spread", "scripted"),
        baseline("random play", "spread", "random"),
    ],
    "knights_archers_zombies": [
        Line("`appo --team-reward 1`", "1M", "zombies", "appo/mean"),
        Line("`appo --team-reward 1`, sampling", "1M", "zombies", "sampling/mean"),
        baseline("random play", "zombies", "random/mean"),
    ],
    "tic-tac-toe, share of games won": [Line("`appo --self-play`", "300k", "tictactoe", "win_rate")],
    "tic-tac-toe, share of games lost": [Line("`appo --self-play`", "300k", "tictactoe", "loss_rate")],
    "Connect Four, share of games won": [Line("`appo --self-play`", "500k", "connect-four", "win_rate")],
    "Connect Four, share of games lost": [Line("`appo --self-play`", "500k", "connect-four", "loss_rate")],
    "LunarLander-v3": [
        Line("`appo --population 4`", "1M", "population", "bred/greedy"),
        Line("the same four, with no member ever replaced", "1M", "population", "alone/greedy"),
    ],
}
INPUTS: Tasks = {
    "MiniHack-Room-Random-5x5": [
        Line("`appo`", "until 0.99", "room"),
        Line("`appo`, sampling", "until 0.99", "room", "sampled"),
    ],
    "MiniHack-Room-Random-5x5, steps until 0.99": [Line("`appo`", "", "room", "steps")],
    "Foraging-5x5-2p-1f": [
        Line("`mappo`", "1M", "foraging"),
        Line("`mappo`, sampling", "1M", "foraging", "sampled"),
    ],
}
TASKS: Tasks = {"small rewards": together_and_alone("small"), "large rewards": together_and_alone("large")}
SIMULATORS: Tasks = {
    "`pgx:minatar-breakout`": [Line("`appo`, training return", "20M", "breakout", "episode_return")],
    "`pgx:minatar-asterix`": [Line("`appo`, training return", "20M", "asterix", "episode_return")],
    "`playground:CartpoleSwingup`": [Line("`appo`, training return", "10M", "swingup", "episode_return")],
    **{
        f"the stand-in `{name}`": [
            Line("`appo`, training return", "1M", "stand-ins", f"{name}/episode_return")
        ]
        for name in STAND_INS
    },
    "`vmas:balance`": [
        Line("`mappo`", "10M", "balance", "mappo/mean"),
        baseline("VMAS's own heuristic", "balance", "heuristic/mean"),
    ],
}
MJLAB: Tasks = {
    "`mjlab:Mjlab-Cartpole-Balance` (best: 50)": [
        Line("`appo`", "6.6M", "axiomrl", "greedy_return"),
        Line("mjlab's rsl_rl script", "6.6M", "rsl_rl", "greedy_return"),
        baseline("never pushing the cart", "idle", "greedy_return"),
    ],
}
REPLAY: Tasks = {
    "HalfCheetah-v4": [Line("`sac`", "100k", "sac"), Line("SB3's SAC", "100k", "sac-sb3")],
    "Hopper-v4, the teacher's dataset": [
        Line("`bc`", "5M", "cloned"),
        Line("the teacher", "", "cloned", "teacher"),
    ],
    "Hopper-v4, the mixed dataset": [
        Line("`iql`", "10M", "mixed", "iql"),
        Line("`bc`", "5M", "mixed", "bc"),
        Line("d3rlpy's IQL", "10M", "mixed-d3rlpy"),
    ],
}
DEMONSTRATIONS: Tasks = {
    "Acrobot-v1, a mixed dataset": mixed_dataset("cql-acrobot"),
    "Pendulum-v1, a mixed dataset": mixed_dataset("cql-pendulum"),
    "Pendulum-v1, offline and then online": [
        Line("`iql`", "3M", "fine-tuned", "offline"),
        Line("`sac --init-from` that run, its worst evaluation", "20k", "fine-tuned", "lowest"),
        Line("`sac --init-from` that run, its last evaluation", "20k", "fine-tuned", "last"),
    ],
    "Hopper-v4, steps until a middling policy is passed": [
        Line("`sac --dataset`", "up to 100k", "with-a-dataset", "with"),
        Line("`sac`", "up to 100k", "with-a-dataset", "without"),
        Line(
            "`sac` with the settings that a dataset brings", "up to 100k", "with-a-dataset", "settings_alone"
        ),
    ],
    "CartPole-v1, 5 episodes to imitate": [
        Line("`appo --imitate`", "200k", "imitate-cartpole", "actions"),
        Line("`appo --imitate --no-imitate-actions`", "200k", "imitate-cartpole", "observations"),
        Line("`bc`", "2M", "imitate-cartpole", "bc"),
        baseline("the teacher", "imitate-cartpole", "teacher"),
    ],
    "Hopper-v4, 5 episodes to imitate": [
        Line("`appo --imitate`", "1M", "imitate-hopper", "actions"),
        Line("`bc`", "2M", "imitate-hopper", "bc"),
        baseline("the teacher", "imitate-hopper", "teacher"),
    ],
    "HalfCheetah-v4 under a speed limit, return": [
        Line("`appo --cost-limit 25`, `best.pt`", "2M", "speed-limit", "best"),
        Line("`appo --cost-limit 25`, in training", "2M", "speed-limit", "training"),
    ],
    "HalfCheetah-v4 under a speed limit, cost": [
        Line("`appo --cost-limit 25`, `best.pt`", "2M", "speed-limit", "cost"),
        Line("`appo --cost-limit 25`, in training", "2M", "speed-limit", "training_cost"),
    ],
    "`OneSide`, on the side that was never trained on": [
        Line("`appo --symmetry`", "100k", "other-side", "samples"),
        Line("`appo --symmetry --no-symmetry-samples --symmetry-loss 1`", "100k", "other-side", "loss"),
        Line("`appo --symmetry --rnn gru`", "100k", "other-side", "gru"),
        Line("`appo`", "100k", "other-side", "plain"),
    ],
    "`OneSide`, on the side that was trained on": [Line("`appo`", "100k", "other-side", "own_side")],
}


def score_cells(suite: Suite, line: Line) -> list[str]:
    """The mean and each seed's score. A result of None is a goal that was never reached."""
    found = [reduce(getitem, line.key.split("/"), run) for run in suite.recorded(line.trial)]
    scores = [math.inf if score is None else score for score in found]
    if not scores:
        return [NOT_MEASURED, ""]
    if line.is_baseline:
        return [number(scores[0]), ""]
    mean = "not always reached" if math.inf in scores else number(fmean(scores))
    return [mean, by_seed(scores, len(suite.trials[line.trial].seeds))]


def trial_table(suite: Suite, lines_by_task: Tasks) -> str:
    rows = [
        ["" if place else task, line.policy, line.steps, *score_cells(suite, line)]
        for task, lines in lines_by_task.items()
        for place, line in enumerate(lines)
    ]
    return table(["task", "policy", "steps", "score", "by seed"], rows)


def all_tables() -> dict[str, str]:
    return {
        "algorithms": trial_table(algorithms.SUITE, ALGORITHMS),
        "sparse": trial_table(algorithms.SUITE, SPARSE),
        "memory": trial_table(memory.SUITE, MEMORY),
        "many": trial_table(many.SUITE, MANY),
        "inputs": trial_table(inputs.SUITE, INPUTS),
        "tasks": trial_table(tasks.SUITE, TASKS),
        "simulators": trial_table(simulators.SUITE, SIMULATORS),
        "mjlab": trial_table(mjlab.SUITE, MJLAB),
        "replay-peers": trial_table(replay.SUITE, REPLAY),
        "demonstrations": trial_table(demonstrations.SUITE, DEMONSTRATIONS),
    }
