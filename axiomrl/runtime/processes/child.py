"""Calls a function in a fresh interpreter, and reports how that ends.

The runner has threads and perhaps CUDA, so it must not fork. multiprocessing's spawn would run the user's
script again in each child, with the torch that it imports, and would leave its resource tracker behind.
"""

import copyreg
import faulthandler
import gc
import logging
import logging.handlers
import multiprocessing.context
import multiprocessing.reduction
import os
import pickle
import signal
import socket
import subprocess
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import cloudpickle

from axiomrl import linux
from axiomrl.runtime.processes.channels import Notices
from axiomrl.shared.memory import Descriptor
from axiomrl.shared.messages import Fault
from axiomrl.shared.stop_signals import STOP_SIGNALS, leaving_stops_to_the_runner
from axiomrl.usercode.importing import taken_from_script
from axiomrl.usercode.loading import version

REPORTED_FAILURE = 70  # the exit code of a child that has sent its traceback
TRACEBACK_SIGNAL = signal.SIGRTMIN  # print where the process is, and die
EXIT_POLL_SECONDS = 0.02
MOST_DESCRIPTORS = 253  # that Linux passes in one message
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}  # the learners share one machine
# Some 50 µs, from one operation to the next. Threads that sleep in between halve a small network's speed.
BRIEF_SPIN = {"GOMP_SPINCOUNT": "3000"}
LEARNER_ENVIRONMENT = ON_LOOPBACK | BRIEF_SPIN
_renumbered: dict[int, int] = {}  # the sender's number of each descriptor that came in a message, and ours
_BOOT = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import _boot; _boot()"


class Child:
    """A process that makes that call, and dies with this process. `environment` adds to its variables."""

    def __init__(self, name: str, call: Callable[[], object], environment: Mapping[str, str] = {}) -> None:
        self.name = name
        with _call_in_file(call) as (file, descriptors):
            arguments = (name, file, os.getpid(), *sys.path)
            # The child inherits this mask, so no signal can end it before it has its handlers.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, *map(str, arguments)],
                    pass_fds=[file, *descriptors],
                    stdin=subprocess.DEVNULL,
                    env=environment_with(environment),
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.pid = self._process.pid

    @property
    def exit_code(self) -> int | None:
        """None while it lives. Polled, since old kernels and some containers have no pidfd to wait on."""
        return linux.exit_code(self.pid) if self._process.returncode is None else self._process.returncode

    def close(self) -> None:
        """Kills the process, with its group if it leads one, and waits until it is gone."""
        if self._process.returncode is None:
            kill_with_descendants(self.pid)
            self._process.wait()


@contextmanager
def as_child(name: str, notices: Notices, remedy: str = "") -> Iterator[None]:
    """Sends the log and any exception to the runner, and ends the process when the block ends."""
    faulthandler.enable()
    faulthandler.register(TRACEBACK_SIGNAL, chain=True)
    warnings.filterwarnings("ignore", ".*out of date")  # Gymnasium would say so once for each worker
    logger = logging.getLogger("axiomrl")
    logger.handlers, logger.propagate = [logging.handlers.QueueHandler(notices)], False  # type: ignore[arg-type]
    logger.setLevel(logging.INFO)
    code = REPORTED_FAILURE
    try:
        yield
        code = 0
    except BaseException as error:
        notices.put_nowait(Fault.of(f"{name} failed", error, remedy))
    finally:
        flush_output()
        # At once: unloading torch takes a second, and a fork must not return into its parent's code.
        os._exit(code)


def flush_output() -> None:
    """Writes out what this process has printed, if its streams still take it."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def describe_ending(exit_code: int) -> str:
    """How a process ended, in words that follow its name."""
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"


def environment_with(own: Mapping[str, str]) -> dict[str, str]:
    """The variables of a child that is started now."""
    # OpenMP's threads would spin between operations, on cores that other processes need.
    return {**os.environ, "OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1", **own}


def kill_with_descendants(pid: int) -> None:
    """Kills a process that leads a process group, and that group."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def send_call(line: socket.socket, call: Callable[[], object]) -> None:
    """Sends a call to a process that is running already, with the descriptors that its arguments hold."""
    with _call_in_file(call) as (file, descriptors):
        socket.send_fds(line, [pickle.dumps(descriptors)], [file, *descriptors])


def receive_call(line: Descriptor) -> Callable[..., object]:
    """Waits for `send_call`. Exits if the sender has gone."""
    with socket.socket(fileno=os.dup(line.number)) as reader:
        reader.setblocking(True)
        numbers, descriptors, *_ = socket.recv_fds(reader, MOST_DESCRIPTORS * 8, MOST_DESCRIPTORS)
    if not numbers:
        os._exit(0)
    _renumbered.update(zip(pickle.loads(numbers), descriptors[1:], strict=True))
    return _read_call(descriptors[0])


@contextmanager
def _call_in_file(call: Callable[[], object]) -> Iterator[tuple[int, list[int]]]:
    """The descriptor of a file that holds the call, and the descriptors that its arguments hold."""
    spawning: Any = _Spawning()
    with os.fdopen(linux.anonymous_memory(0), "w+b") as file:
        multiprocessing.context.set_spawning_popen(spawning)
        try:
            _Pickler(file).dump(version())  # first, since reading the rest may import the user's code
            _Pickler(file).dump((taken_from_script, call))
        finally:
            multiprocessing.context.set_spawning_popen(None)
        file.seek(0)
        yield file.fileno(), list(spawning.descriptors)


def _read_call(descriptor: int) -> Callable[..., object]:
    gc.disable()  # imports make no garbage, and searching them for it costs a fifth of their time
    with os.fdopen(descriptor, "rb") as file:
        pickle.load(file)
        script, call = pickle.load(file)
    vars(sys.modules["__main__"]).update(script)
    gc.freeze()
    gc.enable()
    return call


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
    dispatch_table: ClassVar[Mapping[type, Any]] = ChainMap(
        multiprocessing.reduction.ForkingPickler._extra_reducers,  # type: ignore[attr-defined]
        cloudpickle.Pickler.dispatch_table,
        copyreg.dispatch_table,
    )


def _boot() -> None:
    name, file, parent = sys.argv[1:4]
    del sys.argv[1:]
    linux.die_with_parent(int(parent))
    linux.name_process(name)
    linux.keep_freed_memory()
    linux.wake_without_preempting()
    call = _read_call(int(file))
    with leaving_stops_to_the_runner():
        call()
