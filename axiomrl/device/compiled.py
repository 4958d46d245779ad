"""Swaps a function of tensors for a compiled one on a CPU, once that is ready and has proved faster."""

import hashlib
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter

import torch
from torch import Tensor

from axiomrl import linux
from axiomrl.device.compile_cache import drop_package, keep_package, package_path, read_package
from axiomrl.device.snapshots import Snapshot, results_agree
from axiomrl.device.staging import Tensors

log = logging.getLogger(__name__)

Function = Callable[[Tensors], list[Tensor]]
PATIENCE_SECONDS = 5.0  # spent in the eager function; a run that ends sooner would gain nothing
COMPILER_BYTES = 2 << 30
RACES, LEAST_GAIN = 5, 1.05


class CompileError(RuntimeError):
    """The compiler failed, or its code does not do what the eager code does."""


class Compiled:
    """Calls `function(inputs)`, for inputs of one shape.

    The function may read and change the tensors in `state`, and nothing else that varies. `twin` makes a
    picklable equal of it for the compiler, and `identity` tells it from all others of this code in the cache.
    `required` is `--compile`: the first call then waits for the compiler, and a failure is an error.
    """

    def __init__(
        self,
        function: Function,
        twin: Callable[[], Function],
        state: Sequence[Tensor],
        identity: str,
        required: bool,
    ) -> None:
        self._eager = function
        self._twin = twin
        self._state = list(state)
        self._required = required
        self._identity = identity
        self._chosen: Function | None = None
        self._compiler: _Compiler | None = None
        self._content: bytes | None = None  # of the package
        self._spent = 0.0

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        if self._chosen is None:
            self._chosen = self._choose_if_ready(inputs)
        began = perf_counter()
        results = (self._chosen or self._eager)(inputs)
        self._spent += perf_counter() - began
        return results

    @cached_property
    def _package(self) -> Path:
        """The file in which the compiled function is kept from run to run."""
        return package_path(_digest(self._identity))

    def _choose_if_ready(self, inputs: Tensors) -> Function | None:
        try:
            return self._faster(self._load(), inputs) if self._is_ready(inputs) else None
        except (OSError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            if self._required:
                raise CompileError(
                    f"the update cannot be compiled ({reason}); leave out --compile"
                ) from error
            log.info("Going on with the update uncompiled: %s.", reason)
            return self._eager

    def _is_ready(self, inputs: Tensors) -> bool:
        if self._compiler is None:
            self._content = None if self._spent else read_package(self._package)
            if self._content:
                return True
            if not self._required and self._spent < PATIENCE_SECONDS:
                return False
            # Even at the lowest priority it would hold up one of those threads, and the rest wait for that.
            if not self._required and torch.get_num_threads() >= max(2, linux.granted_cpus()):
                raise CompileError("the learner's threads leave no CPU for the compiler")
            if linux.available_memory() < 2 * COMPILER_BYTES:
                raise CompileError("the compiler would take most of the free memory")
            packed = {name: tensor.contiguous() for name, tensor in inputs.items()}
            self._compiler = _Compiler((self._twin(), self._state, packed), self._required)
        if not self._compiler.has_finished():
            return False
        self._content = self._compiler.take_package()
        keep_package(self._package, self._content)
        return True

    def _load(self) -> Function:
        """torch's own way to this loader imports the compiler, which would stall the run for seconds."""
        try:
            with os.fdopen(linux.anonymous_memory(0), "wb") as file:
                file.write(self._content or b"")
                file.flush()
                path = f"/proc/self/fd/{file.fileno()}"
                loaded = torch._C._aoti.AOTIModelPackageLoader(path, "model", True, 1, -1)
        except (AttributeError, TypeError) as error:
            raise CompileError(f"torch {torch.__version__} loads compiled code in another way") from error
        except RuntimeError:
            drop_package(self._package)
            raise
        state = [tensor.detach() for tensor in self._state]
        return lambda inputs: loaded.run([*state, *(tensor.contiguous() for tensor in inputs.values())])

    def _faster(self, compiled: Function, inputs: Tensors) -> Function:
        """Returns the compiled function if it is right and faster, or else raises. Restores the state."""
        start = Snapshot(self._state, (), torch.device("cpu"))

        def outcome(function: Function) -> tuple[float, list[Tensor]]:
            began = perf_counter()
            results = function(inputs)
            seconds = perf_counter() - began
            changed = [tensor.detach().clone() for tensor in self._state]
            start.restore()
            return seconds, [*results, *changed]

        if not results_agree(outcome(compiled)[1], outcome(self._eager)[1], of_size=1e-3, least=1e-6):
            raise CompileError("the compiled code does not do what the eager code does")
        races = [(outcome(self._eager)[0], outcome(compiled)[0]) for _ in range(RACES)]
        gain = min(eager for eager, _ in races) / min(other for _, other in races)  # the least disturbed
        if gain < LEAST_GAIN and not self._required:
            raise CompileError(f"compiled, its gradient is {gain:.2f} times as fast")
        log.info("The update is compiled, and its gradient is %.1f times as fast.", gain)
        return compiled


class _Compiler:
    """A process of compiler.py. Unless it is `awaited`, it gets only CPU time that nothing else wants."""

    def __init__(self, job: object, awaited: bool) -> None:
        self._awaited = awaited
        self._output = TemporaryFile("w+")  # noqa: SIM115
        self._package = TemporaryFile()  # noqa: SIM115
        with TemporaryFile() as file:
            torch.save(job, file)
            file.seek(0)
            descriptors = [file.fileno(), self._package.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-m", "axiomrl.device.compiler", *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.PIPE,  # closes as this process ends, in whatever way, which ends that one
                stdout=self._output,
                stderr=subprocess.DEVNULL,
                process_group=0,  # not a session, to which Linux may give a full share despite its niceness
                env=os.environ
                | {
                    "PYTHONPATH": os.pathsep.join(sys.path),
                    "OMP_NUM_THREADS": str(torch.get_num_threads()),
                    "TORCHINDUCTOR_COMPILE_THREADS": "1",
                },
            )
        if not awaited:
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)

    def has_finished(self) -> bool:
        code = self._process.wait() if self._awaited else self._process.poll()
        if code is None:
            return False
        self._process.communicate()
        with self._output as output:
            output.seek(0)
            if code:
                self._package.close()
                raise CompileError(output.read().strip() or f"the compiler ended with code {code}")
        return True

    def take_package(self) -> bytes:
        with self._package as file:
            file.seek(0)
            return file.read()


def _digest(identity: str) -> str:
    machine = (linux.processor_name(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads())
    return hashlib.sha256(repr((identity, _source(), torch.__version__, machine)).encode()).hexdigest()[:32]


@cache
def _source() -> str:
    """A digest of all code that an update may run."""
    folders = [Path(__file__).parent.with_name(name) for name in ("algorithms", "models", "device")]
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
