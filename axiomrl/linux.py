"""Every call that only Linux has."""

import ctypes
import math
import os
import platform
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_MFD_CLOEXEC = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

SWEEPS_SHARE = "AXIOMRL_CPUS"
CPU_VARIABLES = ("SLURM_CPUS_PER_TASK", SWEEPS_SHARE)
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
# By controller: the file of what is used, the statistics of the page cache within that, and the limits.
MEMORY_FILES = {
    "": ("memory.current", ("active_file", "inactive_file"), ("memory.max", "memory.high")),
    "memory": (
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
        ("memory.limit_in_bytes",),
    ),
}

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


def exit_code(child: int) -> int | None:
    """None while a child lives. One that has ended is left unreaped, so that no other process gets its id."""
    if (ended := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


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


def outlive_parent() -> None:
    """Undoes `die_with_parent`, and leaves the parent's process group, which may be killed as a whole."""
    _libc.prctl(_PR_SET_PDEATHSIG, 0)
    os.setpgid(0, 0)


def name_process(name: str) -> None:
    """Sets the name that top and ps show, behind `axiomrl-`."""
    _libc.prctl(_PR_SET_NAME, f"axiomrl-{name}".encode())


def wake_without_preempting() -> None:
    """Lets whoever wakes this process finish its turn, so that more requests are served in one batch."""
    with suppress(OSError):  # some sandboxes forbid it, and it is only a matter of speed
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def keep_freed_memory() -> None:
    """Stops glibc from giving large tensors back to the kernel, only to fault them in again."""
    _libc.mallopt(_M_MMAP_THRESHOLD, 1 << 28)
    _libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def granted_cpus() -> int:
    """The CPUs that the affinity mask, the cgroup's quota, and SLURM or a sweep all allow."""
    quotas = [words for words in _cgroup_files("", "cpu.max") if words[0] != "max"]
    old_quotas = _cgroup_files("cpu", "cpu.cfs_quota_us"), _cgroup_files("cpu", "cpu.cfs_period_us")
    quotas += [quota + period for quota, period in zip(*old_quotas, strict=True) if quota != ["-1"]]
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas]
    shares += [
        int(text) for name in CPU_VARIABLES if (text := os.environ.get(name, "")).isdigit() and int(text)
    ]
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


def visible_gpus() -> list[str]:
    """NVIDIA's GPUs, as CUDA_VISIBLE_DEVICES names them. It needs no CUDA."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return list(filter(None, named.split(",")))
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def processor_name() -> str:
    """A name such as "AMD EPYC 9654", or else the architecture."""
    return _of_processor("model name") or platform.machine()


def _of_processor(field: str) -> str:
    with Path("/proc/cpuinfo").open() as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def available_memory() -> int:
    """The bytes that the machine has free, and that each cgroup still allows."""
    rooms = [psutil.virtual_memory().available]
    for controller, (used, cache, limits) in MEMORY_FILES.items():
        for folder in _cgroup_folders(controller):
            statistics = _words(folder / "memory.stat")
            reclaimable = sum(int(size) for name, size in pairwise(statistics) if name in cache)
            in_use = max(0, sum(map(int, _words(folder / used))) - reclaimable)
            rooms += [
                int(limit) - in_use for name in limits for limit in _words(folder / name) if limit != "max"
            ]
    return max(0, min(rooms))


def _cgroup_files(controller: str, name: str) -> Iterator[list[str]]:
    return filter(None, (_words(folder / name) for folder in _cgroup_folders(controller)))


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and each one above it. Version 2 has the controller ""."""
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controller / folder for folder in (own, *own.parents))


def _words(file: Path) -> list[str]:
    return file.read_text().split() if file.exists() else []
