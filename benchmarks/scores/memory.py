"""What the recurrent cores score on tasks that need memory, from their presets.

python -m benchmarks.scores.memory [TRIAL ...] [--placement=--serial]
"""

from benchmarks.report.tables import scores, trial_table
from benchmarks.scores.algorithms import score
from benchmarks.scores.trials import Suite

RECALL = "RepeatPreviousMedium-transformer"
TRIALS = {RECALL: score("popgym-RepeatPreviousMedium-v0", "appo", 5e6, "--rnn", "transformer")}
ROWS = {RECALL: ("`transformer` on RepeatPreviousMedium at 5M", scores)}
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
