"""The process that compiles a function for compiled.py, with AOTInductor. It prints only why it failed."""

import os
import signal
import sys
import threading
from pathlib import Path
from uuid import uuid4

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from axiomrl import linux
from axiomrl.device.compiled import Function
from axiomrl.device.staging import Tensors

MOST_PACKAGES = 100  # in the cache; the oldest go


def compile_to(package: Path, function: Function, state: list[Tensor], inputs: Tensors) -> None:
    """The package takes the state and then the inputs, as one list. It appears whole or not at all."""

    def flat(*tensors: Tensor) -> list[Tensor]:  # the function reaches those very objects of the state
        return function(dict(zip(inputs, tensors[len(state) :], strict=True)))

    tensors = (*state, *inputs.values())
    traced = make_fx(flat)(*tensors)  # which writes the backward pass out too
    exported = torch.export.export(traced, tuple(tensor.detach() for tensor in tensors))
    partial = package.with_suffix(f".{uuid4().hex}.pt2")  # if a kill leaves it, it goes as an old one does
    Path(torch._inductor.aoti_compile_and_package(exported, package_path=str(partial))).replace(package)
    for old in sorted(package.parent.glob("*.pt2"), key=os.path.getmtime)[:-MOST_PACKAGES]:
        old.unlink(missing_ok=True)


def _end_with_the_learner() -> None:
    """Kills the whole process group, since the C++ compiler is a child of this process."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _main() -> None:
    linux.name_process("axiomrl-compile")
    threading.Thread(target=_end_with_the_learner, daemon=True).start()
    with os.fdopen(int(sys.argv[1]), "rb") as file:
        job = torch.load(file, weights_only=False)
    try:
        compile_to(Path(sys.argv[2]), *job)
    except Exception as error:
        print(str(error) or type(error).__name__)
        raise


if __name__ == "__main__":
    _main()
