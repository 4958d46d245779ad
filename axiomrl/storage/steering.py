"""What callbacks have set, kept for each recent checkpoint, so that a resume goes on from the same."""

import io
import pickle
from typing import Any, NamedTuple

import cloudpickle

from axiomrl.errors import SettingsError
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.folder import RunFolder, write_atomically


class Steered(NamedTuple):
    """As it stood at one checkpoint."""

    env_attributes: dict[str, Any]
    settings: dict[str, float]
    state: dict[str, Any]


def save_steering(folder: RunFolder, steps: int, steered: Steered) -> None:
    """For the checkpoint of these steps. A run whose callbacks have set nothing gets no file."""
    files = _files(folder)
    if any(steered) or files:
        write_atomically(folder.checkpoints / f"steering-{steps}.pkl", cloudpickle.dumps(tuple(steered)))
    kept = {steps, *(at for at, _ in Checkpoints(folder).numbered())}
    # The one before stands in if the run is killed between a checkpoint and its file.
    for at in sorted(files.keys() - kept, key=lambda at: (at < steps, at))[:-1]:
        files[at].unlink()


def load_steering(folder: RunFolder, steps: int, no_code: bool) -> Steered:
    """That of the checkpoint of these steps, or else of the latest before it."""
    files = _files(folder)
    if not (earlier := [at for at in files if at <= steps]):
        return Steered({}, {}, {})
    file = files[max(earlier)]
    try:
        return Steered(*(_PlainData if no_code else pickle.Unpickler)(io.BytesIO(file.read_bytes())).load())
    except Exception as error:
        raise SettingsError(
            f"cannot read what callbacks had set from {file}: {error}. Remove it to go on without that."
        ) from None


def _files(folder: RunFolder) -> dict[int, Any]:
    numbered = (
        (file.stem.removeprefix("steering-"), file) for file in folder.checkpoints.glob("steering-*.pkl")
    )
    return {int(steps): file for steps, file in numbered if steps.isdigit()}


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"--no-code refuses the object {module}.{name} in it")
