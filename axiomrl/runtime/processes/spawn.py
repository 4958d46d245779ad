"""Starts a function in a fresh interpreter.

The runner has threads and perhaps CUDA, so it must not fork. multiprocessing's spawn would run the user's
script again in each child, with the torch that it imports, and would leave its resource tracker behind.
"""

import copyreg
import gc
import io
import multiprocessing.context
import multiprocessing.reduction
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import cloudpickle

from axiomrl import linux
from axiomrl.runtime.processes.handlers import STOP_SIGNALS, leaving_stops_to_the_runner
from axiomrl.usercode.importing import taken_from_script

EXIT_POLL_SECONDS = 0.02
MOST_DESCRIPTORS = 253  # that Linux passes in one message
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}  # the learners share one machine
# Some 50 µs, from one operation to the next. Threads that sleep in between halve a small network's speed.
BRIEF_SPIN = {"GOMP_SPINCOUNT": "3000"}
LEARNER_ENVIRONMENT = ON_LOOPBACK | BRIEF_SPIN
_renumbered: dict[int, int] = {}  # the sender's number of each descriptor that came in a message, and ours
_BOOT = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import _boot; _boot()"


class Child:
    """A process that calls `function` with `arguments`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., None],
        arguments: tuple[Any, ...],
        environment: Mapping[str, str],
    ) -> None:
        self.name, self.was_killed = name, False
        with _call_in_file(function, arguments) as (file, descriptors):
            # The child inherits this mask, so no signal can end it before it has its handlers.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            try:
                self.process = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, f"axiomrl-{name}", str(file), *map(str, sys.path)],
                    pass_fds=[file, *descriptors],
                    stdin=subprocess.DEVNULL,
                    env=environment_with(environment),
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @property
    def has_ended(self) -> bool:
        """Polled, since old kernels and some containers refuse the descriptors that could be waited on."""
        return self.process.returncode is not None or linux.has_exited(self.process.pid)

    def kill(self) -> None:
        """Ends it at once, and waits until it is gone."""
        self.was_killed = self.process.poll() is None
        self.process.kill()
        self.process.wait()


def environment_with(own: Mapping[str, str]) -> dict[str, str]:
    """The variables of a child that is started now."""
    # OpenMP's threads would spin between operations, on cores that other processes need.
    return {**os.environ, "OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1", **own}


def kill_with_descendants(pid: int) -> None:
    """Kills a process that leads a process group, and that group."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def send_call(line: socket.socket, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """Gives a process that is running already what a Child is started with."""
    with _call_in_file(function, arguments) as (file, descriptors):
        socket.send_fds(line, [pickle.dumps(descriptors)], [file, *descriptors])


def receive_call(line: socket.socket) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Waits for `send_call`."""
    numbers, (file, *descriptors), *_ = socket.recv_fds(line, MOST_DESCRIPTORS * 8, MOST_DESCRIPTORS)
    _renumbered.update(zip(pickle.loads(numbers), descriptors, strict=True))
    return _read_call(file)


@contextmanager
def _call_in_file(
    function: Callable[..., None], arguments: tuple[Any, ...]
) -> Iterator[tuple[int, list[int]]]:
    """The descriptor of a file that holds the call, and those that its arguments hold."""
    payload, descriptors = _pickled((taken_from_script, function, arguments))
    with os.fdopen(linux.anonymous_memory(0), "w+b") as file:
        file.write(payload)
        file.seek(0)
        yield file.fileno(), list(descriptors)


def _read_call(descriptor: int) -> tuple[Callable[..., None], tuple[Any, ...]]:
    gc.disable()  # imports make no garbage, and searching them for it costs a fifth of their time
    with os.fdopen(descriptor, "rb") as file:
        script, function, arguments = pickle.load(file)
    vars(sys.modules["__main__"]).update(script)
    gc.freeze()
    gc.enable()
    return function, arguments


class _Inherited:
    def __init__(self, number: int) -> None:
        self._number = number

    def detach(self) -> int:
        return _renumbered.get(self._number, self._number)


class _Spawning:
    """Stands where multiprocessing expects the process being started, and notes the descriptors it needs."""

    DupFd = _Inherited

    def __init__(self) -> None:
        self.descriptors: set[int] = set()

    def duplicate_for_child(self, number: int) -> int:
        self.descriptors.add(number)
        return number


class _Pickler(cloudpickle.Pickler):
    """cloudpickle, with multiprocessing's rules for shared memory and queues."""

    dispatch_table: ClassVar[Mapping[type, Any]] = ChainMap(
        multiprocessing.reduction.ForkingPickler._extra_reducers,  # type: ignore[attr-defined]
        cloudpickle.Pickler.dispatch_table,
        copyreg.dispatch_table,
    )


def _pickled(value: Any) -> tuple[bytes, set[int]]:
    spawning: Any = _Spawning()
    multiprocessing.context.set_spawning_popen(spawning)
    try:
        _Pickler(buffer := io.BytesIO()).dump(value)
    finally:
        multiprocessing.context.set_spawning_popen(None)
    return buffer.getvalue(), spawning.descriptors


def _boot() -> None:
    linux.name_process(sys.argv[1])
    linux.keep_freed_memory()
    linux.wake_without_preempting()
    function, arguments = _read_call(int(sys.argv[2]))
    del sys.argv[1:]
    with leaving_stops_to_the_runner():
        function(*arguments)
