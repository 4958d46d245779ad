"""What callbacks have set, kept for each recent checkpoint, so that a resume goes on from the same."""

import io
import logging
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from axiomrl.errors import SettingsError
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.usercode.moved import unpickle

log = logging.getLogger(__name__)

OF_ARRAYS = ("dtype", "ndarray", "scalar", "_frombuffer", "_reconstruct")  # what NumPy's own pickles call


class Steered(NamedTuple):
    """What callbacks had set at one checkpoint."""

    env_attributes: dict[str, Any]
    settings: dict[str, float]
    state: dict[str, Any]


def save_steering(folder: RunFolder, steps: int, steered: Steered) -> None:
    """Writes it beside the checkpoint of these steps. A run whose callbacks have set nothing gets no file."""
    files = _files(folder)
    if any(steered) or files:
        write_atomically(folder.checkpoints / f"steering-{steps}.pkl", cloudpickle.dumps(tuple(steered)))
    kept = {steps, *(at for at, _ in Checkpoints(folder).numbered())}
    # The one before stands in if the run is killed between a checkpoint and its file.
    for at in sorted(files.keys() - kept, key=lambda at: (at < steps, at))[:-1]:
        files[at].unlink()


def load_steering(folder: RunFolder, steps: int, no_code: bool) -> Steered:
    """What was saved with the checkpoint of these steps, or else with the latest one before it."""
    files = _files(folder)
    if not (earlier := [at for at in files if at <= steps]):
        return Steered({}, {}, {})
    file = files[max(earlier)]
    try:
        try:
            return Steered(*_PlainData(io.BytesIO(content := file.read_bytes())).load())
        except pickle.UnpicklingError:
            if no_code:
                raise
        log.warning("Unpickling the objects in %s. --no-code would refuse them.", file)
        return Steered(*unpickle(content))
    except Exception as error:
        raise SettingsError(
            f"cannot read what callbacks had set from {file}: {error}. Remove it to go on without that."
        ) from None


def _files(folder: RunFolder) -> dict[int, Path]:
    return dict(Checkpoints(folder).numbered("steering", ".pkl"))


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in OF_ARRAYS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"--no-code refuses the object {module}.{name} in it")
