"""What callbacks have set, kept for each recent checkpoint, so that a resume goes on from the same."""

from pathlib import Path
from typing import Any, NamedTuple

from axiomrl.errors import SettingsError
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.usercode.pickles import signed_pickle, trusted_value
from axiomrl.usercode.signatures import Consent, UntrustedCodeError


class Steered(NamedTuple):
    """What callbacks had set at one checkpoint."""

    env_attributes: dict[str, Any]
    settings: dict[str, float]
    state: dict[str, Any]


def save_steering(folder: RunFolder, steps: int, steered: Steered) -> None:
    """Writes it beside the checkpoint of these steps. A run whose callbacks have set nothing gets no file."""
    files = _files(folder)
    if any(steered) or files:
        write_atomically(folder.checkpoints / f"steering-{steps}.pkl", signed_pickle(tuple(steered)))
    kept = {steps, *(at for at, _ in Checkpoints(folder).numbered())}
    # The one before stands in if the run is killed between a checkpoint and its file.
    for at in sorted(files.keys() - kept, key=lambda at: (at < steps, at))[:-1]:
        files[at].unlink()


def load_steering(folder: RunFolder, steps: int, consent: Consent) -> Steered:
    """What was saved with the checkpoint of these steps, or else with the latest one before it."""
    files = _files(folder)
    if not (earlier := [at for at in files if at <= steps]):
        return Steered({}, {}, {})
    file = files[max(earlier)]
    try:
        return Steered(*trusted_value(file.read_bytes(), file, consent))
    except UntrustedCodeError:
        raise
    except Exception as error:
        raise SettingsError(
            f"cannot read what callbacks had set from {file}: {error}. Remove it to go on without that."
        ) from None


def _files(folder: RunFolder) -> dict[int, Path]:
    return dict(Checkpoints(folder).numbered("steering", ".pkl"))
