"""`axiomrl.train`. It loads torch only once the learner's process has begun to do the same."""

import os
import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.merging import combined
from axiomrl.runtime.processes.standby import Spare

if TYPE_CHECKING:
    from axiomrl.experiment.callbacks import Callback, OnReport
    from axiomrl.storage.summary import Run


def train(
    config: Config | str | os.PathLike[str] | None = None,
    callbacks: "Iterable[Callback | OnReport | str] | Callback | OnReport | str" = (),
    **settings: Any,
) -> "Run":
    """Trains until `total_steps`, `max_seconds` or a target, or resumes the run in `run_dir`.

    A stop signal, or an exception in a callback, takes its usual effect once the run is saved.

    Args:
        config: A Config, a preset's name, or a YAML or JSON file of settings.
        callbacks: Callbacks, functions that are called as `Callback.on_report` is, or import paths of either.
        **settings: Any of `Config`, such as `env="CartPole-v1"`. They override `config`.

    Returns:
        How the run stands, with its folder.

    Raises:
        SettingsError: If the run cannot start.
        RunError: If it fails on the way.
    """
    is_one = isinstance(callbacks, str) or not isinstance(callbacks, Iterable)
    listed: list[Any] = [callbacks] if is_one else [*callbacks]  # type: ignore[misc]
    if paths := [given for given in listed if isinstance(given, str)]:
        settings["callbacks"] = paths
    objects = [given for given in listed if not isinstance(given, str)]
    asked = combined(config, settings)
    with Spare.unless(asked.serial) as spare:
        from axiomrl.experiment.callbacks import NotebookProgress, as_callback
        from axiomrl.experiment.training import Training

        checked = [as_callback(given) for given in objects]
        checked += [NotebookProgress()] if NotebookProgress.is_possible() else []
        with Training(asked, spare) as training:
            training.describe_code(objects)
            run = training.run(*checked)
    if training.interruption.signal:
        signal.raise_signal(training.interruption.signal)
    return run
