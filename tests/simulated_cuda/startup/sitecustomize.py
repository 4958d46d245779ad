"""With this folder on PYTHONPATH, every process that imports torch finds simulated GPUs in it.

A process that does not import torch loads nothing.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path

# Not `tests.simulated_cuda`, since the repository need not be on the process's path.
PACKAGE = "_simulated_cuda"


def bindings():
    if PACKAGE not in sys.modules:
        spec = ModuleSpec(PACKAGE, None, is_package=True)
        spec.submodule_search_locations = [str(Path(__file__).parent.parent)]
        sys.modules[PACKAGE] = module_from_spec(spec)
    return import_module(f"{PACKAGE}.bindings")


class TorchFinder:
    """Finds torch as usual, and adds the device at three moments of its import."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in ("torch", "torch.cuda") or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_with_device(module):
            if name == "torch":
                bindings().before_torch()
                execute(module)
                bindings().after_torch()
            else:
                bindings().before_torch_cuda()
                execute(module)

        spec.loader.exec_module = execute_with_device
        return spec


sys.meta_path.insert(0, TorchFinder)
