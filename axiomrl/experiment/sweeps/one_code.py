"""Keeps a sweep to one version of its code, teacher and dataset, or its scores would not compare."""

import json
from collections.abc import Hashable, Iterable
from pathlib import Path

from axiomrl.config.files import read_mapping
from axiomrl.errors import SettingsError
from axiomrl.experiment.sweeps.trials import SeedRun, Trial
from axiomrl.storage.fingerprint import read_fingerprint
from axiomrl.storage.folder import RunFolder
from axiomrl.usercode.fingerprints import mark_of_source
from axiomrl.usercode.loading import Source


class OneCode:
    """Holds each part of its runs' fingerprints to the first version that it is shown."""

    def __init__(self) -> None:
        self._first: dict[Hashable, tuple[str, Path]] = {}  # each mark with its run; a file's key is its path

    def check_runs(self, trial: Trial, runs: Iterable[SeedRun]) -> None:
        """Refuses a run that has trained with another version than an earlier one."""
        for folder in (RunFolder(run.dir) for run in runs if run.reports):
            fingerprint = read_fingerprint(folder)
            settings = read_mapping(folder.config) if fingerprint and folder.config.exists() else {}
            for part, (mark, file) in fingerprint.items():
                # The second key holds for a project that has moved, unless the trial may choose other code.
                choosing = (part.setting, "config", "variant")
                chosen = {name: value for name, value in trial.params.items() if name.startswith(choosing)}
                for key in (file or (part, str(settings.get(part.setting))), (part, json.dumps(chosen))):
                    first, run = self._first.setdefault(key, (mark, folder.path))
                    if mark != first:
                        raise SettingsError(
                            f"{folder.path} trained with another {file or ' '.join(part)} than {run}, so "
                            "their scores do not compare. Remove the run with the version that you do not "
                            "want, or give another `dir`."
                        )

    def check_files(self) -> None:
        """Refuses to start a run with a file that was edited since another trained with it."""
        for file, (mark, run) in self._first.items():
            source = Source.read(file) if isinstance(file, str) else None
            if source and mark_of_source(source.content) != mark:
                raise SettingsError(
                    f"{file} was edited since {run} trained with it, so further scores would not compare. "
                    f"Change it back, as it is in {run / 'code'}, or give another `dir`."
                )
