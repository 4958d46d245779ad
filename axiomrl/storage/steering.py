"""What callbacks had set at each checkpoint. It lies beside the checkpoint, since the runner writes it."""

import logging
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from axiomrl.errors import SettingsError
from axiomrl.storage.checkpoints import Checkpoints
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.usercode.pickles import signed_pickle, trusted_value
from axiomrl.usercode.signatures import Consent, UntrustedCodeError

log = logging.getLogger(__name__)


class Steered(NamedTuple):
    """What callbacks had set at one checkpoint."""

    env_attributes: dict[str, Any]
    settings: dict[str, float]
    state: dict[str, Any]
    own: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # the attributes of callbacks that steer
    evaluated: int | None = None  # the step of the latest evaluation that they had been told of
    task_weights: dict[str, float] = {}  # noqa: RUF012  # those that differ from --task-weights


def save_steering(folder: RunFolder, steps: int, steered: Steered, even_if_empty: bool) -> None:
    """Writes it beside the checkpoint of these steps, and drops the files of checkpoints that are gone."""
    files = _files(folder)
    if not (files or even_if_empty or any(steered._replace(evaluated=None))):
        return
    try:
        content = signed_pickle(tuple(steered))
    except Exception:
        content = signed_pickle(tuple(steered._replace(state=_picklable(steered.state, "run.state"))))
    write_atomically(folder.checkpoints / f"steering-{steps}.pkl", content)
    if steps in files:  # so the others were dropped as it was first written
        return
    checkpoints = Checkpoints(folder)
    kept = {steps, *(at for at, _ in checkpoints.numbered("step|milestone|best"))}
    kept |= {int(file.stem) for file in folder.unevaluated.glob("*.pt") if file.stem.isdigit()}
    if files.keys() - kept and (best := checkpoints.read_best()):
        kept.add(best.counters.steps)
    # The latest other one stands in for a file that a kill has kept from being written.
    for at in sorted(files.keys() - kept, key=lambda at: (at < steps, at))[:-1]:
        files[at].unlink()


def set_aside_incomplete(folder: RunFolder) -> None:
    """Goes back to the newest checkpoint that has its file, if a kill left later ones without."""
    files, checkpoints = _files(folder), Checkpoints(folder)
    oldest = min((at for at, _ in checkpoints.numbered("step")), default=0)
    complete = next((at for at, _ in checkpoints.numbered() if at in files and at >= oldest), None)
    for at, path in checkpoints.numbered():
        if complete is not None and at > complete:
            log.info("%s lacks what callbacks had set, so it moves to %s.", path.name, folder.discarded)
            folder.discarded.mkdir(exist_ok=True)
            path.replace(folder.discarded / path.name)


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


def _picklable(values: dict[Any, Any], name: str) -> dict[Any, Any]:
    """Leaves out the entries that no file can hold, such as a lock."""
    kept = {}
    for key, value in values.items():
        try:
            cloudpickle.dumps((key, value))
            kept[key] = value
        except Exception:
            if type(value) is dict and isinstance(key, str | int):
                kept[key] = _picklable(value, f"{name}[{key!r}]")
            else:
                _warn_of_unpicklable(f"{name}[{key!r}]")
    return kept


@cache
def _warn_of_unpicklable(name: str) -> None:
    log.warning("%s cannot be pickled, so a resume has all but that. Make it anew in on_start.", name)
