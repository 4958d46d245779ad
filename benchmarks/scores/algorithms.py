"""What each of the further algorithms scores from its preset, beside the one that it would replace.

python -m benchmarks.scores.algorithms [TRIAL ...] [--placement=--serial]

FetchReach needs gymnasium-robotics, whose version 1.4 needs a MuJoCo as old as 3.3.
"""

from functools import partial
from time import monotonic
from typing import Any

from benchmarks.common import read_summary
from benchmarks.scores.many import SPREAD, SPREAD_EPISODES, play, trained
from benchmarks.scores.trials import FRESH_SEEDS, STAND_INS, Attempt, Suite, Trial, score, scored

BITS, FETCH = "tests.known_tasks:BitFlip", "gymnasium_robotics:FetchReach-v4"
SPARSE = "MiniGrid-MultiRoom-N4-S5-v0"
SPARSE_TASKS = {
    "car": "MountainCar-v0",
    "maze": "tests.sparse_tasks:Maze",
    "decoy": "tests.sparse_tasks:Decoy",
}


def race(env: str, target: float, attempt: Attempt) -> dict[str, Any]:
    """The seconds from the launch until the training return reaches the target, or None if it never does."""
    result = {}
    for algo in ("pqn", "dqn"):
        began = monotonic()
        run = attempt.train("--env", env, "--algo", algo, f"--target-return={target}", suffix=f"-{algo}")
        result[algo] = monotonic() - began if read_summary(run)["steps"] < 500_000 else None
    return result


def on_a_stand_in(attempt: Attempt) -> dict[str, Any]:
    """Each seed takes another of the three, which differ only in their conventions."""
    env = f"tests.simulators:{STAND_INS[attempt.seed % 3]}"
    return scored(attempt.train("--env", env, "--algo", "fasttd3", "--total-steps", 3e5))


def distilled(
    env: str, of_teacher: tuple[object, ...], of_student: tuple[object, ...], episodes: int, attempt: Attempt
) -> dict[str, Any]:
    teacher = attempt.teacher(f"teacher-{attempt.name}", "--env", env, *of_teacher)
    student = attempt.train("--env", env, "--algo", "dagger", "--teacher", teacher, *of_student)
    return scored(student, episodes) | {"teacher": scored(teacher, episodes)["greedy"]}


def spread(attempt: Attempt) -> dict[str, Any]:
    run = attempt.train("--env", SPREAD, "--algo", "qmix")
    return scored(run, 1) | {"greedy": play(SPREAD, trained(run), SPREAD_EPISODES)["mean"]}


TRIALS = {
    "race-cartpole": Trial(partial(race, "CartPole-v1", 475)),
    "race-acrobot": Trial(partial(race, "Acrobot-v1", -95)),
    "pqn-asterix": score("pgx:minatar-asterix", "pqn", 1e7),
    **{f"{algo}-breakout": score("pgx:minatar-breakout", algo, 1e6) for algo in ("rainbow", "dqn")},
    "crossq-cheetah": score("HalfCheetah-v4", "crossq", 6e4, episodes=20),
    "crossq-walker": score("Walker2d-v4", "crossq", 6e4, episodes=20),
    **{
        f"flashsac-{name}": score(env, "flashsac", 1e5, episodes=20)
        for name, env in {"cheetah": "HalfCheetah-v4", "hopper": "Hopper-v4", "walker": "Walker2d-v4"}.items()
    },
    "flashsac-swingup": score("playground:CartpoleSwingup", "flashsac", 5e5, episodes=32),
    "ddpg-pendulum": score("Pendulum-v1", "ddpg", 2e4),
    "sac-walker": score("Walker2d-v4", "sac", 1e5, episodes=20),
    "fasttd3-stand-ins": Trial(on_a_stand_in),
    "fasttd3-swingup": score("playground:CartpoleSwingup", "fasttd3", 1e6, episodes=32, seeds=FRESH_SEEDS),
    "bits-hindsight": score(BITS, "dqn", 1e5, "--n-step", 1, "--hindsight"),
    "bits": score(BITS, "dqn", 1e5, "--n-step", 1),
    "fetch-hindsight": score(FETCH, "sac", 1.5e4, "--hindsight"),
    "fetch": score(FETCH, "sac", 1.5e4),
    "sparse-rnd": score(
        SPARSE, "appo", 1e6, "--config", "minigrid-sparse", "--curiosity", "rnd", seeds=FRESH_SEEDS
    ),
    "sparse": score(SPARSE, "appo", 1e6, "--config", "minigrid-sparse", seeds=FRESH_SEEDS),
    **{f"rnd-{name}": score(env, "appo", 5e5, "--curiosity", "rnd") for name, env in SPARSE_TASKS.items()},
    # Not every seed finds the maze's goal, and three are too few to show that.
    "rnd-maze": score(SPARSE_TASKS["maze"], "appo", 5e5, "--curiosity", "rnd", seeds=tuple(range(1, 11))),
    **{f"appo-{name}": score(env, "appo", 5e5) for name, env in SPARSE_TASKS.items()},
    **{f"rainbow-{name}": score(env, "rainbow", 2e5) for name, env in SPARSE_TASKS.items()},
    "dagger-hopper": Trial(partial(distilled, "Hopper-v4", ("--algo", "ppo"), (), 20)),
    "dagger-stand-in": Trial(
        partial(distilled, "tests.simulators:NoFinal", ("--critic-keys",), ("--total-steps", 1e5), 100)
    ),
    "qmix-two-step": score("tests.known_tasks:TwoStep", "qmix", 1e5),
    "qmix-spread": Trial(spread, seeds=(1,)),
}
SUITE = Suite("algorithms", TRIALS)

if __name__ == "__main__":
    SUITE.main()
