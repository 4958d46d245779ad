"""What the recurrent cores score on tasks that need memory, from their presets.

python -m benchmarks.scores.memory [TRIAL ...] [--placement=--serial]
"""

from benchmarks.scores.trials import Suite, score

SUITE = Suite(
    "memory",
    {
        "RepeatPreviousMedium-transformer": score(
            "popgym-RepeatPreviousMedium-v0", "appo", 5e6, "--rnn", "transformer"
        ),
        "CartPole-positions-dqn": score("tests.known_tasks:cartpole_positions", "dqn", 5e5, "--rnn", "gru"),
        "Pendulum-positions-sac": score("tests.known_tasks:pendulum_positions", "sac", 4e4, "--rnn", "gru"),
    },
)

if __name__ == "__main__":
    SUITE.main()
