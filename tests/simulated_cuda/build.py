"""Compiles the backend on demand, and gives the variables that put a process on the simulated device."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import torch

from tests.simulated_cuda.operations import operations_table

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / "build" / "simulated-cuda"
TORCH = Path(torch.__file__).parent


def why_unavailable():
    """The reason why the simulated device cannot be built here, or "" if it can."""
    # The backend uses torch's internal C++ interface, which changes from one version to the next.
    pinned = re.search(r"(?m)^torch==(\S+)", (ROOT / "constraints.txt").read_text())[1]
    # A build for a GPU has a CUDA backend already, and torch takes only one.
    is_cpu_build = not (torch.version.cuda or torch.version.hip)
    if torch.__version__.partition("+")[0] != pinned or not is_cpu_build:
        return f"the simulated device needs the CPU build of torch {pinned}, and this is {torch.__version__}"
    if not shutil.which(_compiler()):
        return f"the simulated device needs a C++ compiler, and there is no {_compiler()}"
    return ""


def environment(cache=CACHE):
    """The variables with which a process, and all that it starts, finds simulated devices in torch."""
    paths = [str(HERE / "startup"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths), "SIMULATED_CUDA_BUILD": str(built(cache))}


def built(cache=CACHE):
    """The folder with the backend for these sources and this torch. It is compiled if need be."""
    folder = cache / _fingerprint()
    if folder.exists():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():  # another process may have built it meanwhile
            draft = cache / "draft"
            draft.mkdir(exist_ok=True)
            _compile_into(draft)
            draft.rename(folder)  # in one step, so that a build that was cut short is never used
    return folder


def _compiler():
    return os.environ.get("CXX") or "c++"


def _fingerprint():
    digest = hashlib.sha256(f"{torch.__version__} {TORCH}".encode())
    for source in [*sorted((HERE / "backend").iterdir()), HERE / "operations.py", HERE / "build.py"]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _compile_into(folder):
    # -Og both compiles and runs faster than -O0.
    options = ["-std=c++20", "-Og", "-shared", "-fPIC", "-fvisibility-inlines-hidden"]
    options += ["-isystem", TORCH / "include"]
    libraries = [f"-L{TORCH}/lib", f"-Wl,-rpath,{TORCH}/lib", "-ltorch_cpu", "-lc10"]
    command = [_compiler(), *options, HERE / "backend/backend.cpp", *libraries, "-o", folder / "backend.so"]
    compiled = subprocess.run(command, capture_output=True, text=True, check=False)
    if compiled.returncode:
        raise RuntimeError(f"the simulated CUDA device did not compile:\n{compiled.stderr}")
    table = operations_table(TORCH.parent / "torchgen/packaged/ATen/native/native_functions.yaml")
    (folder / "operations.txt").write_text(table)
