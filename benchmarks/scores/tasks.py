"""Two tasks whose rewards differ a million times in size, trained together and each alone.

python -m benchmarks.scores.tasks [TRIAL ...] [--placement=--serial]

In the second task each action does the opposite, so the two need opposite policies. The run on both has twice
the steps, so each task gets as many as it does alone.
"""

import json
from typing import Any

import axiomrl
from benchmarks.scores.trials import Attempt, Suite, Trial

SCALES = {"small": 1e-3, "large": 1e3}
EPISODES = 100


def together_and_alone(base: str, algo: str, steps: int) -> Trial:
    tasks = {name: {"base": base, "scale": SCALES[name], "mirrored": name == "large"} for name in SCALES}
    common = ("--env", "tests.task_envs:variant", "--algo", algo)

    def measure(attempt: Attempt) -> dict[str, Any]:
        """The greedy returns, divided by the tasks' scales."""
        both = attempt.train(
            *common, "--tasks", json.dumps(tasks), "--observe-task", "--total-steps", 2 * steps
        )
        result = axiomrl.evaluate(both, EPISODES)
        found = {}
        for name, kwargs in tasks.items():
            flags = ("--env-kwargs", json.dumps(kwargs), "--total-steps", steps)
            alone = axiomrl.evaluate(attempt.train(*common, *flags, suffix=f"-{name}"), EPISODES)
            found[name] = result[f"task/{name}/mean_return"] / SCALES[name]
            found[f"{name} alone"] = alone["mean_return"] / SCALES[name]
        return found

    return Trial(measure)


SUITE = Suite("tasks", {"pendulum-appo": together_and_alone("Pendulum-v1", "appo", 500_000)})

if __name__ == "__main__":
    SUITE.main()
