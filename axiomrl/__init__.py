"""High-throughput reinforcement learning.

Exports are imported on first use, so that a rollout worker never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from axiomrl.config.settings import Config
    from axiomrl.envs.making.families import EnvFamily
    from axiomrl.errors import RunError, SettingsError
    from axiomrl.experiment.analysis.plotting import plot
    from axiomrl.experiment.analysis.tables import read_metrics
    from axiomrl.experiment.callbacks import Callback
    from axiomrl.experiment.live_run import LiveRun
    from axiomrl.experiment.playing.agent import Agent, load
    from axiomrl.experiment.playing.scoring import evaluate
    from axiomrl.experiment.sampler import Sampler
    from axiomrl.experiment.training import train
    from axiomrl.storage.summary import Run

__all__ = [
    "Agent",
    "Callback",
    "Config",
    "EnvFamily",
    "LiveRun",
    "Run",
    "RunError",
    "Sampler",
    "SettingsError",
    "evaluate",
    "load",
    "plot",
    "read_metrics",
    "train",
]

_HOMES = {
    "Agent": "experiment.playing.agent",
    "Callback": "experiment.callbacks",
    "Config": "config.settings",
    "EnvFamily": "envs.making.families",
    "LiveRun": "experiment.live_run",
    "Run": "storage.summary",
    "RunError": "errors",
    "Sampler": "experiment.sampler",
    "SettingsError": "errors",
    "evaluate": "experiment.playing.scoring",
    "load": "experiment.playing.agent",
    "plot": "experiment.analysis.plotting",
    "read_metrics": "experiment.analysis.tables",
    "train": "experiment.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'axiomrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"axiomrl.{_HOMES[name]}"), name)
