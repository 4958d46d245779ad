"""The files that `axiomrl push` publishes: a small run folder that tells nothing of this machine.

Each part is listed here by name, so that nothing which a later release adds to a run is published unasked.
"""

import io
import json
import pickletools
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from axiomrl.config.code_paths import code_paths
from axiomrl.config.files import lasting_settings
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.config.variables import map_texts, texts_in
from axiomrl.errors import SettingsError, nearest
from axiomrl.storage.changes import Change
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.folder import RunFolder, read_lines
from axiomrl.storage.sharing import WITHHELD, public_arguments, public_settings
from axiomrl.storage.trust import DATASET_ENVS, OUR_ALGORITHMS, settings_of_policies
from axiomrl.usercode.objects import NO_MODULE
from axiomrl.usercode.snapshot import Kept, sha256
from axiomrl.usercode.stored import StoredCode

Files = dict[str, bytes]  # by their paths in the repository
WEIGHTS = ("kind", "policy", "private")  # of an algorithm's state; --init-from takes iql's private critics
SCHEDULE = r"[-+\d.e@]*\.\.[-+\d.e@]*"


def pushed_checkpoint(checkpoint: Checkpoint, with_code: bool, revealed: Collection[str]) -> Checkpoint:
    """Keeps the weights and the public settings. The settings in `revealed` keep their texts."""
    settings = _settings(checkpoint.config, revealed)
    _refuse_unusable_network(checkpoint, settings)
    code: tuple[Kept, ...] = ()
    if with_code:
        code, settings = _moved_code(checkpoint, settings)
    weights = [{name: state[name] for name in WEIGHTS} for state in checkpoint.algorithms]
    return Checkpoint(
        Config.stored(settings),
        checkpoint.policy_map,
        replace(checkpoint.counters, node_steps={}),
        tree_map_only(
            torch.Tensor, torch.clone, weights
        ),  # a view would be saved with all that lies around it
        {name: value for name, value in checkpoint.trainer.items() if name != "pool"},
        tuple(map(_public_change, checkpoint.changes)),
        code=code,
        is_pushed=True,
    )


def record_files(pushed: Checkpoint, folder: RunFolder) -> Files:
    """The settings, and the run's numbers up to that checkpoint."""
    tables: dict[str, Sequence[Any]] = {
        file.name: [_numbers(line) for line in read_lines(file) if line["steps"] <= pushed.counters.steps]
        for file in (folder.metrics, folder.evaluations)
    }
    tables[folder.changes.name] = pushed.changes
    return {folder.config.name: as_yaml(lasting_settings(pushed.config)).encode()} | {
        name: "".join(json.dumps(line) + "\n" for line in lines).encode()
        for name, lines in tables.items()
        if lines
    }


def code_files(pushed: Checkpoint, folder: RunFolder) -> Files:
    """The run's copy of the files that the checkpoint lists."""
    copies = StoredCode(pushed.code, folder.kept_code)
    files = {}
    for kept in pushed.code:
        for name in kept["sha256"]:
            path = f"{folder.kept_code.name}/{kept['copy']}/{name}"
            if not (source := copies.copy_of(kept, name)):
                raise SettingsError(f"{folder.path / path} is missing or was edited; leave --with-code out")
            if not source.mode & 0o044:
                raise SettingsError(
                    f"only you may read {folder.path / path}, so it may hold a secret. "
                    "Make it readable with chmod, or leave --with-code out."
                )
            files[path] = source.content
    return files


def refuse_local_paths(files: Files, folders: Collection[Path]) -> None:
    """Raises SettingsError if the user's own text or code names one of those folders, or a path in one."""
    names = "|".join(re.escape(str(folder)) for folder in folders if folder.name)
    for name, content in files.items():
        for text in _texts_of(name, content):
            if found := re.search(rf"(?<![\w.>-])({names})(?![\w-])[^\s\"']*", text):
                raise SettingsError(f"nothing was pushed, since {name} would disclose the path {found[0]}")


def _settings(config: Config, revealed: Collection[str]) -> dict[str, Any]:
    whole = lasting_settings(config)
    settings = public_settings(config)
    settings |= {"ray": None, "wandb": None}
    if config.algo not in (*BUILT_IN_ALGORITHMS, *OUR_ALGORITHMS):  # its settings reach the user's code
        own = {name: whole[name] for name in config.own if not re.fullmatch(SCHEDULE, str(whole[name]))}
        settings |= public_arguments(own)
    known = [*having(Trait.REACHES_CODE), *config.own]
    for name in (word.replace("-", "_") for word in revealed):
        if name not in known:
            raise SettingsError(f"--reveal takes {', '.join(known)}, and not {name!r}{nearest(name, known)}")
        # The env of a task is stored with its whole path, which the user did not type.
        envs = {path: Path(path).name for path in code_paths(config).get(name, ()) if path.startswith("/")}
        settings[name] = _with_texts(whole[name], envs)
    if config.env in DATASET_ENVS:  # whose one argument is the dataset's id
        settings["env_kwargs"]["dataset"] = config.env_kwargs.get("dataset")
    return settings


def _refuse_unusable_network(checkpoint: Checkpoint, settings: dict[str, Any]) -> None:
    """A reader can give another env, but cannot replace a part of the network."""
    names = settings_of_policies(checkpoint)
    for name in names + ([*checkpoint.config.own] if "algo" in names else []):
        if str(settings[name]).startswith(f"{NO_MODULE}:"):
            raise SettingsError(
                f"the run's {name} is a Python object, whose pickle holds local paths and globals. Put it in "
                f"a file, and push a run that starts from this one with --init-from and {flag(name)} "
                "file.py:Name."
            )
        if WITHHELD in texts_in(settings[name]):
            raise SettingsError(
                f"the network cannot be built without the text in {flag(name)}, which may be a secret. "
                f"If it is none, give --reveal {name}."
            )


def _moved_code(checkpoint: Checkpoint, settings: dict[str, Any]) -> tuple[tuple[Kept, ...], dict[str, Any]]:
    """Moves the code to folders that no machine has, so that the copy stands in, as for a moved run."""

    def new_place(folder: str) -> str:
        # Named after the content, since two policies in one process may have files of the same names.
        copies = sorted(kept["copy"] for kept in checkpoint.code if kept["folder"] == folder)
        return folder and f"/{WITHHELD}/{sha256(str(copies).encode())[:8]}"

    moves = {
        file: f"{new_place(kept['folder'])}/{Path(file).name}"
        for kept in checkpoint.code
        for file in kept["named"]
        if file.endswith(".py")
    }
    code = []
    for kept in checkpoint.code:
        moved = kept.copy()
        moved["folder"] = new_place(kept["folder"])
        moved["named"] = _with_texts(kept["named"], moves)
        code.append(moved)
    whole = lasting_settings(checkpoint.config)

    def with_places(public: Any, own: Any) -> Any:
        if isinstance(public, dict):
            return {key: with_places(value, own[key]) for key, value in public.items()}
        if isinstance(public, list):
            return list(map(with_places, public, own))
        file, _, name = str(own).rpartition(":")
        return f"{moves[file]}:{name}" if file in moves else public

    return tuple(code), with_places(settings, whole)


def _with_texts(value: Any, replacements: dict[str, str]) -> Any:
    return map_texts(value, lambda text: replacements.get(text, text))


def _public_change(change: Change) -> Change:
    old, new = public_arguments([change["old"], change["new"]])
    return Change(steps=change["steps"], setting=change["setting"], old=old, new=new)


def _numbers(line: dict[str, Any]) -> dict[str, Any]:
    """A line of metrics without text, and without the names of a cluster's machines."""
    return {
        name: value
        for name, value in line.items()
        if isinstance(value, int | float | None) and not name.startswith("node/")
    }


def _texts_of(name: str, content: bytes) -> Iterator[str]:
    """A checkpoint's texts are those in its pickle. The bytes of its weights could spell anything."""
    if not name.endswith(".pt"):
        yield content.decode(errors="replace")
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    for member in (member for member in archive.namelist() if member.endswith(".pkl")):
        yield from (word for _, word, _ in pickletools.genops(archive.read(member)) if isinstance(word, str))
