"""Two tasks whose rewards differ a million times in size, trained together and each alone.

python -m benchmarks.scores.tasks [TRIAL ...] [--placement=--serial]

In the second task each action does the opposite, so the two need opposite policies. The run on both has twice
the steps, so each task gets as many as it does alone.
"""

import json
from statistics import fmean
from typing import Any

import axiomrl
from benchmarks.report.tables import scores, trial_table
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

    return Trial(measure, (1, 2, 3))


RUNS = {
    "pendulum-appo": ("Pendulum-v1", "appo", 500_000),
}
SUITE = Suite("tasks", {name: together_and_alone(*run) for name, run in RUNS.items()})


def beside_alone(runs: list[dict]) -> str:
    def of_task(name: str) -> str:
        together, alone = (fmean(run[key] for run in runs) for key in (name, f"{name} alone"))
        change = (together - alone) / abs(alone)
        return f"{name} {scores(runs, name)}, alone {scores(runs, f'{name} alone')}: **{change:+.1%}**"

    return "; ".join(map(of_task, SCALES))


def tasks_table() -> str:
    rows = {
        name: (f"`{algo}` on {base}, {steps // 1000}k steps for each task", beside_alone)
        for name, (base, algo, steps) in RUNS.items()
    }
    return trial_table(SUITE, rows)


if __name__ == "__main__":
    SUITE.main()
