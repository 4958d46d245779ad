"""Says what an interpreter has, as JSON: python -m benchmarks.gpu.inventory. It runs in peers' venvs too."""

import json
import platform
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from importlib.util import find_spec

EXTRAS = ("ale_py", "cv2", "mujoco", "minari", "h5py", "PIL", "pettingzoo", "pytest", "hypothesis")
ONNX = ("onnx", "onnxruntime", "onnxscript")
PEERS = ("sample_factory", "pufferlib", "stable_baselines3", "rsl_rl")


@dataclass(frozen=True)
class Inventory:
    """An interpreter's versions, the GPUs that its torch sees, and the optional modules that it has."""

    executable: str
    python: str
    torch: str = ""
    cuda: str | None = None
    gpus: list[str] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)  # to the file that each is imported from
    versions: dict[str, str] = field(default_factory=dict)  # of the peers
    free_gpu_bytes: int = 0  # of the fuller of the first two GPUs, which are all that the checks use
    is_simulated: bool = False  # whether the GPUs are the tests' simulated ones

    def lacks(self, modules: tuple[str, ...]) -> str:
        """Names those of the modules that are not installed."""
        return ", ".join(name for name in modules if name not in self.modules)


def take_inventory() -> Inventory:
    """Returns this interpreter's."""
    import torch

    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    specs = {name: find_spec(name) for name in (*EXTRAS, *ONNX, *PEERS)}
    versions = {}
    for name in PEERS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version("rsl-rl-lib" if name == "rsl_rl" else name)
    return Inventory(
        sys.executable,
        platform.python_version(),
        torch.__version__,
        torch.version.cuda,
        [f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GiB)" for gpu in gpus],
        {name: spec.origin for name, spec in specs.items() if spec and spec.origin},
        versions,
        min((torch.cuda.mem_get_info(index)[0] for index in range(len(gpus))[:2]), default=0),
        is_simulated=bool(gpus) and not (torch.version.cuda or torch.version.hip),
    )


if __name__ == "__main__":
    print(json.dumps(asdict(take_inventory())))
