"""What the presets score on envs with ids, and on envs with a tuple of agents.

python -m benchmarks.scores.inputs [TRIAL ...] [--placement=--serial]

It needs MiniHack and lbforaging, which docs/envs.md says how to install.
"""

from typing import Any

import axiomrl
from benchmarks.common import read_summary
from benchmarks.scores.trials import Attempt, Suite, Trial

ROOM, FORAGING = "MiniHack-Room-Random-5x5-v0", "lbforaging:Foraging-5x5-2p-1f-v3"
EPISODES = 200


def played(env: str, algo: str, *flags: object, agents: int = 1) -> Trial:
    """Scores the sum of the agents' returns, which in lbforaging is the share of the food that they eat."""

    def measure(attempt: Attempt) -> dict[str, Any]:
        run = attempt.train("--env", env, "--algo", algo, "--total-steps", 1e6, *flags)
        result = axiomrl.evaluate(run, EPISODES)
        return {
            "greedy": agents * result["mean_return"],
            "sampled": agents * result["sampled_return"],
            "steps": read_summary(run)["steps"],
            "weights": sum(weight.numel() for weight in axiomrl.load(run).policy.parameters()),
        }

    return Trial(measure)


SUITE = Suite(
    "inputs",
    {
        "foraging": played(FORAGING, "mappo", agents=2),
        "room": played(ROOM, "appo", "--target-return", 0.99),
    },
)

if __name__ == "__main__":
    SUITE.main()
