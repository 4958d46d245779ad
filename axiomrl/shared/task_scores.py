"""Scores of several tasks, whose returns may differ in size by any factor.

A line of metrics or of evaluations holds each task's numbers as `task/NAME/KEY`.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

# An env may give every episode a new name, so training follows only so many of the tasks that an env names.
# The tasks of --tasks are all followed, and an evaluation scores every task that it plays.
MOST_TASKS = 200
TOO_MANY_TASKS = "too_many_tasks"  # 1 in a line whose means are therefore over all episodes
RETURNS = ("episode_return", "mean_return", "greedy_return", "sampled_return")
OVER_COST_LIMIT = "over_cost_limit"  # 1 in a line whose mean cost breaks the limit, which is then the worst
Line = Mapping[str, Any]


def with_cost_verdict(line: dict[str, float], key: str | None, limit: float | None) -> dict[str, float]:
    """Adds OVER_COST_LIMIT to the means of some episodes, if there is a limit. No cost at all breaks it."""
    if limit is None or not line:
        return line
    return line | {OVER_COST_LIMIT: float(line.get(f"info/{key}/sum", math.inf) > limit)}


def with_task_names(by_task: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Each task's numbers under `task/NAME/KEY`."""
    return {f"task/{task}/{key}": value for task, own in by_task.items() for key, value in own.items()}


def mean_over_tasks(by_task: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """The mean of each number over the tasks that have it. Each task counts once."""
    keys = dict.fromkeys(key for own in by_task.values() for key in own)
    return {key: fmean(own[key] for own in by_task.values() if key in own) for key in keys}


def split_by_task(line: Line) -> dict[str, dict[str, float]]:
    """Undoes `with_task_names`."""
    by_task: dict[str, dict[str, float]] = {}
    for name, value in line.items():
        if name.startswith("task/") and name.count("/") > 1 and value is not None:
            _, task, key = name.split("/", 2)
            by_task.setdefault(task, {})[key] = value
    return by_task


def task_returns(line: Line, metric: str) -> dict[str, float]:
    """Each task's value of the metric, if that is a return."""
    by_task = split_by_task(line) if metric in RETURNS else {}
    return {task: own[metric] for task, own in by_task.items() if metric in own}


def score_of(line: Line, metric: str, tasks: Iterable[str] = ()) -> float:
    """What a target is compared with: the metric, or for a return that of the task with the lowest.

    Higher is better, so a metric with a - before it is negated. One that is missing is the worst, and so is
    a return that lacks one of those `tasks`.
    """
    if line.get(OVER_COST_LIMIT):
        return -math.inf
    if returns := task_returns(line, metric):
        return min(returns.get(task, -math.inf) for task in {*returns, *tasks})
    value = line.get(metric.removeprefix("-"))
    return -math.inf if value is None else -value if metric.startswith("-") else value


def is_no_worse(new: Line, old: Line, metric: str) -> bool:
    """Compares two lines. Tasks' returns count by their relative change, which is the same in any unit."""
    if (is_over := bool(new.get(OVER_COST_LIMIT))) != bool(old.get(OVER_COST_LIMIT)):
        return not is_over
    now, before = task_returns(new, metric), task_returns(old, metric)
    if not (shared := [task for task in now if task in before]):
        return score_of(new, metric) >= score_of(old, metric)
    changed = [(now[task], before[task]) for task in shared if now[task] != before[task]]
    return sum((after - first) / (abs(after) + abs(first)) for after, first in changed) >= 0
