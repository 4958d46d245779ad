"""Where each name of an earlier release is now. Programs, and the pickles in their runs, import these."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# For each module of the first release: "name" or "old name:new name", and the module that has it now.
MOVED: dict[str, dict[str, str]] = {
    "algorithms.parts.actor_critic": {"ActorCritic LOG_RATIO_LIMIT": "algorithms.parts.on_policy"},
    "algorithms.parts.losses": {"masked_mean share_of_mean standardized": "device.collectives"},
    "algorithms.parts.minibatches": {
        "side_by_side single_rows whole_trajectories": "algorithms.parts.on_policy"
    },
    "buffers": {},
    "buffers.replay": {"Replay Transitions": "replay.store"},
    "models.action_values": {"NoisyPolicy:DeterministicPolicy": "models.action_values"},
    "models.distributions": {"Choices:Categorical": "models.distributions"},
    "models.explorers": {"NoisyHead:DeterministicHead": "models.explorers"},
    "models.layers": {"ACTIVATIONS Dense MLP use_plain_layers": "models.cpu.dense"},
    "models.normalizer": {"Normalizer": "models.inputs"},
    "models.policy": {"Judgement:PolicyOutput": "models.policy"},
    "models.ranks": {"summed": "device.collectives"},
}


def _look_up(module: str, name: str) -> Any:
    for names, home in MOVED[module.removeprefix("axiomrl.")].items():
        for old, _, new in (each.partition(":") for each in names.split()):
            if old == name:
                return getattr(importlib.import_module(f"axiomrl.{home}"), new or old)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _WithFormerNames(Loader):
    """Loads a module, if it still exists, and has it look its former names up."""

    def __init__(self, own: Loader | None) -> None:
        self._own = own

    def exec_module(self, module: ModuleType) -> None:
        if self._own:
            self._own.exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "axiomrl" or module not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        spec.loader = _WithFormerNames(spec.loader)
        return spec


def keep_importable() -> None:
    """Lets every name in MOVED be imported from where it was."""
    sys.meta_path.insert(0, _Finder())
