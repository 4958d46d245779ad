"""The process that compiles a function for compiled.py, with AOTInductor. It prints only why it failed."""

import os
import signal
import sys
import threading
from typing import BinaryIO

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from axiomrl import linux
from axiomrl.device.compiled import Function
from axiomrl.device.staging import Tensors


def compile_to(package: BinaryIO, function: Function, state: list[Tensor], inputs: Tensors) -> None:
    """The package takes the state and then the inputs, as one list."""

    def flat(*tensors: Tensor) -> list[Tensor]:  # the function reaches those very objects of the state
        return function(dict(zip(inputs, tensors[len(state) :], strict=True)))

    tensors = (*state, *inputs.values())
    traced = make_fx(flat)(*tensors)  # which writes the backward pass out too
    exported = torch.export.export(traced, tuple(tensor.detach() for tensor in tensors))
    torch._inductor.aoti_compile_and_package(exported, package_path=package)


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
        with os.fdopen(int(sys.argv[2]), "wb") as package:
            compile_to(package, *job)
    except Exception as error:
        print(str(error) or type(error).__name__)
        raise


if __name__ == "__main__":
    _main()
