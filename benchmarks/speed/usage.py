"""What each process of a run uses."""

from pathlib import Path

import psutil

ROLES = {"axiomrl-w": "workers", "axiomrl-infer": "inference", "axiomrl-learner": "learner"}


def seconds_by_thread(runner: psutil.Process) -> dict[tuple[str, int], float]:
    """The CPU time of every thread, by role and id. The runner and the workers' parent are "other"."""
    used = {}
    for process in (runner, *runner.children(recursive=True)):
        name = Path(f"/proc/{process.pid}/comm").read_text()
        role = next((role for start, role in ROLES.items() if name.startswith(start)), "other")
        used |= {(role, thread.id): thread.user_time + thread.system_time for thread in process.threads()}
    return used


def memory_bytes(runner: psutil.Process) -> int:
    return sum(each.memory_full_info().pss for each in (runner, *runner.children(recursive=True)))
