"""A live run's hold on its folder, which follows a rename and survives a delete."""

import logging
import os
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from axiomrl.errors import SettingsError
from axiomrl.storage.folder import RunFolder

log = logging.getLogger(__name__)


class Hold:
    """Keeps a descriptor of the folder open. `folder` goes through it, and works in child processes too."""

    def __init__(self, folder: RunFolder, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._path = folder.path
        self._descriptor = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, self._descriptor)
        self.folder = RunFolder(f"/proc/{os.getpid()}/fd/{self._descriptor}")

    @property
    def path(self) -> Path:
        """The folder's present name."""
        with suppress(OSError):
            if self._is_there and not (self._path.exists() and self._path.samefile(self.folder.path)):
                self._path = self.folder.path.resolve()
        return self._path

    def rescue(self) -> bool:
        """Moves to a new folder if this one was deleted, and says whether it did. The old name stays free."""
        if self._is_there:
            return False
        names = (f"{self._path.name}-rescued{f'-{number}' * (number > 1)}" for number in count(1))
        new = RunFolder(next(path for name in names if not (path := self._path.with_name(name)).exists()))
        try:
            self._cleanup.enter_context(new.locked())
        except SettingsError:  # there is nowhere to go; each save then warns
            return False
        log.warning("%s was deleted, so the run goes on in %s.", self._path, new.path)
        os.dup2(descriptor := os.open(new.path, os.O_RDONLY | os.O_DIRECTORY), self._descriptor, False)
        os.close(descriptor)
        self._path = new.path
        return True

    @property
    def _is_there(self) -> bool:
        try:
            return os.fstat(self._descriptor).st_nlink > 0
        except OSError:  # as NFS says of a deleted folder
            return False
