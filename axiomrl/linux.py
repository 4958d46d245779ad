"""Every call that only Linux has."""

import ctypes
import math
import os
import platform
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_MFD_CLOEXEC = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")

_libc = ctypes.PyDLL(None)  # none of these calls waits, so they keep the interpreter's lock


def anonymous_memory(size: int) -> int:
    """A descriptor of zeroed memory, which takes no room in /dev/shm and ends with its last user.

    It asks libc, since conda's Pythons lack `os.memfd_create`. Where that fails too, it is a nameless file.
    """
    descriptor = _libc.memfd_create(b"axiomrl", _MFD_CLOEXEC) if hasattr(_libc, "memfd_create") else -1
    if descriptor < 0:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def has_exited(child: int) -> bool:
    """Whether a child process has ended. It is left unreaped, so that no other process can get its number."""
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def memory_fence() -> None:
    """Has other processes see this one's earlier reads and writes before its later ones.

    Arm may reorder them otherwise. Python has no fence, but an unlock and then a lock of one word make one.
    """
    word = ctypes.byref(ctypes.c_int())
    _libc.pthread_spin_unlock(word)
    _libc.pthread_spin_trylock(word)


def die_with_parent(parent: int) -> None:
    """Has the kernel kill this process when `parent` ends."""
    _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def name_process(name: str) -> None:
    """Sets the name that top and ps show."""
    _libc.prctl(_PR_SET_NAME, name.encode())


def wake_without_preempting() -> None:
    """Lets whoever wakes this process finish its turn, so that more requests are served in one batch."""
    with suppress(OSError):  # some sandboxes forbid it, and it is only a matter of speed
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def keep_freed_memory() -> None:
    """Stops glibc from giving large tensors back to the kernel, only to fault them in again."""
    _libc.mallopt(_M_MMAP_THRESHOLD, 1 << 28)
    _libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def granted_cpus() -> int:
    """The CPUs that both the affinity mask and the cgroup's quota allow."""
    quotas = [words for words in _cgroup_files("", "cpu.max") if words[0] != "max"]
    old_quotas = _cgroup_files("cpu", "cpu.cfs_quota_us"), _cgroup_files("cpu", "cpu.cfs_period_us")
    quotas += [quota + period for quota, period in zip(*old_quotas, strict=True) if quota != ["-1"]]
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas]
    return min([len(os.sched_getaffinity(0)), *shares])


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def own_cpus() -> list[int]:
    """The affinity mask, unless a quota shows that those CPUs are shared with others."""
    allowed = allowed_cpus()
    return allowed if granted_cpus() == len(allowed) else []


def pin_to(cpus: Iterable[int]) -> None:
    with suppress(OSError):  # the grant may have shrunk since the run began
        os.sched_setaffinity(0, cpus)


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())


def available_memory() -> int:
    """The bytes that both the machine and the cgroup's limit allow."""
    limits = [*_cgroup_files("", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(int(limit) for (limit,) in limits if limit != "max")])


def _cgroup_files(controller: str, name: str) -> Iterator[list[str]]:
    """The words of a file in this process's cgroup and each one above it. Version 2 has controller ""."""
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                if (file := CGROUP_ROOT / controller / folder / name).exists():
                    yield file.read_text().split()
