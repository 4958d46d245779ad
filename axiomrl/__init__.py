"""High-throughput reinforcement learning.

Exports are imported on first use, so that a rollout worker never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from axiomrl.config.settings import Config as Config
    from axiomrl.envs.making.families import EnvFamily as EnvFamily
    from axiomrl.errors import RunError as RunError
    from axiomrl.errors import SettingsError as SettingsError
    from axiomrl.experiment.analysis.comparing import compare as compare
    from axiomrl.experiment.analysis.plotting import plot as plot
    from axiomrl.experiment.analysis.tables import read_metrics as read_metrics
    from axiomrl.experiment.callbacks import Callback as Callback
    from axiomrl.experiment.entry import train as train
    from axiomrl.experiment.live_run import LiveRun as LiveRun
    from axiomrl.experiment.playing.agent import Agent as Agent
    from axiomrl.experiment.playing.agent import load as load
    from axiomrl.experiment.playing.scoring import evaluate as evaluate
    from axiomrl.experiment.sampler import Sampler as Sampler
    from axiomrl.storage.summary import Run as Run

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
    "compare": "experiment.analysis.comparing",
    "evaluate": "experiment.playing.scoring",
    "load": "experiment.playing.agent",
    "plot": "experiment.analysis.plotting",
    "read_metrics": "experiment.analysis.tables",
    "train": "experiment.entry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'axiomrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"axiomrl.{_HOMES[name]}"), name)
