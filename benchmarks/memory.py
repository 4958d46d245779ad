"""What the recurrent cores score on tasks that need memory, from their presets.

python -m benchmarks.memory [TRIAL ...] [--placement=--serial]
"""

from benchmarks.algorithms import score
from benchmarks.tables import scores, trial_table
from benchmarks.trials import Suite

POPGYM = [  # the task, the core, and millions of steps
    ("RepeatPreviousMedium", "transformer", 5),
    ("RepeatPreviousHard", "transformer", 1),
    ("RepeatFirstHard", "transformer", 0.5),
    ("PositionOnlyCartPoleHard", "transformer", 1),
    ("PositionOnlyCartPoleHard", "mingru", 1),
]
TRIALS = {
    f"{task}-{core}": score(f"popgym-{task}-v0", "appo", millions * 1e6, "--rnn", core)
    for task, core, millions in POPGYM
}
ROWS = {f"{task}-{core}": (f"`{core}` on {task} at {millions}M", scores) for task, core, millions in POPGYM}
WITHOUT_VELOCITIES = [  # the env, the algorithm, and the steps of its preset
    ("CartPole", "dqn", 500_000),
    ("Pendulum", "sac", 40_000),
]
for env, algo, steps in WITHOUT_VELOCITIES:
    name = f"{env}-positions-{algo}"
    TRIALS[name] = score(f"tests.known_tasks:{env.lower()}_positions", algo, steps, "--rnn", "gru")
    ROWS[name] = (f"`{algo}` with `gru` on {env} without velocities at {steps // 1000}k", scores)
SUITE = Suite("memory", TRIALS)


def memory_table() -> str:
    return trial_table(SUITE, ROWS)


if __name__ == "__main__":
    SUITE.main()
