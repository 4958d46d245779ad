"""Settles which code a start runs, and which task it trains on."""

import logging
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import torch
from torch.utils._pytree import tree_leaves

from axiomrl.config.code_paths import code_paths, named_code
from axiomrl.config.settings import NETWORK_CODE, Config, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import is_run_teacher
from axiomrl.errors import SettingsError
from axiomrl.storage.changes import CONTENT, Change, changes_of_code
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint
from axiomrl.storage.dataset_formats import open_dataset
from axiomrl.storage.trust import settings_of_policies, untrusted
from axiomrl.usercode.fingerprints import differing, fingerprints, is_plain, mark_of_value
from axiomrl.usercode.importing import import_object
from axiomrl.usercode.loading import version
from axiomrl.usercode.objects import path_of
from axiomrl.usercode.search_path import refresh
from axiomrl.usercode.snapshot import NETWORK, RunCode

log = logging.getLogger(__name__)


def settle_code(config: Config, origin: Checkpoint | None, lent: set[str] | None) -> dict[str, str]:
    """Has imports give today's files, but for a network that `origin` has trained.

    `lent` are the settings that a new run takes from `origin`. It is None for a resume.
    It returns the marks of the settings' objects, as they are before an env can change what they hold.
    """
    named = named_code(config)
    refresh(where for wheres in named.values() for where in wheres)
    own = version()
    if origin:
        settings = {*settings_of_policies(origin)} if lent is None else lent & {*NETWORK_CODE}
        of_network = {name: named[name] for name in named.keys() & settings}
        own.network = origin.stored_code.network(of_network)
        if edited := origin.stored_code.edited(of_network):
            log.info(
                "The network is built from the run's copy of %s, as it was trained. To train today's from "
                "these weights, start a new run with --init-from and %s.",
                ", ".join(sorted({name for names in edited.values() for name in names})),
                flag("algo" if (setting := min(edited)) == NETWORK else setting),
            )
    own.has_begun = True
    return fingerprints(named)


def identify(
    config: Config, resumed: Checkpoint | None, of_objects: dict[str, str]
) -> tuple[RunCode, dict[str, str], list[Change]]:
    """The start's code, the marks of what is no file, and how both differ from the resumed run's.

    The env must have been made, so that what it imports is known.
    """
    named = named_code(config)
    marks = dict(_contents(config))
    for setting, paths in code_paths(config).items():
        for path in paths:
            if path.startswith("__main__:"):
                named.setdefault(setting, []).extend(_as_named(path))
            if setting in having(Trait.NAMES_ENV) and (spec := gym.registry.get(path.rpartition(":")[2])):
                entry_points = filter(None, (spec.entry_point, spec.vector_entry_point))
                named.setdefault(setting, []).extend(
                    where for one in entry_points for where in _as_named(one)
                )
                arguments = {key: value for key, value in spec.kwargs.items() if is_plain(value)}
                marks[f"{setting} {spec.id}"] = mark_of_value([spec.max_episode_steps, arguments])
    code = RunCode(named)
    marks |= fingerprints(named) | of_objects
    if not resumed:
        return code, marks, []
    resumed.stored_code.carry_on(code)
    running = {name: wheres for name, wheres in named.items() if name not in version().network}
    edited = resumed.stored_code.edited(running, code.sources())
    _add_edits(edited, resumed.fingerprints, marks)
    for setting in edited.keys() & NETWORK_CODE:
        raise SettingsError(
            f"the {setting} that is given is not the one that the weights were trained with. Leave it out to "
            "go on with the run's own, or start a new run with --init-from."
        )
    return code, marks, changes_of_code(edited, resumed.counters.steps)


def edits_of_code(resumed: Checkpoint, config: Config, asked: Config) -> list[Change]:
    """Those of the changes of `identify` that show before anything is imported."""
    edited = resumed.stored_code.edited(named_code(config))
    _add_edits(edited, resumed.fingerprints, fingerprints(named_code(asked)))
    return changes_of_code(edited, resumed.counters.steps)


def own_network_parts(resumed: Checkpoint, asked: Config) -> dict[str, Any]:
    """The run's pickles, for given parts of the network that differ only within an object passed on whole.

    Nobody can tell which fields of such an object shape the network, and `args.steps` must be free to change.
    """
    own = {}
    consent = Config(**asked.consent())
    for name, given in named_code(asked).items():
        keys = differing(resumed.fingerprints, fingerprints({name: given})) if name in NETWORK_CODE else []
        is_alike = keys and all("[" in key for key in keys)
        if is_alike and not untrusted(resumed.config, consent, [name], resumed.code, resumed.signatures):
            parts = ", ".join(key.partition(" ")[2] for key in keys)
            log.info("The %s is built as it was trained, with the run's own %s.", name, parts)
            own[name] = getattr(resumed.config, name)
    return own


def _add_edits(
    edited: dict[str, dict[str, tuple[str, str]]], old: dict[str, str], new: dict[str, str]
) -> None:
    for key in differing(old, new):
        setting, _, part = key.partition(" ")
        edited.setdefault(setting, {})[part] = old[key], new[key]


def _as_named(given: Any) -> Iterator[str]:
    """The module of an import path or an object; or the object, if it is the script's."""
    with suppress(ValueError, SettingsError):  # only a serial run can use what has no pickle
        path = path_of(import_object(given)) if str(given).startswith("__main__:") else given
        path = path if isinstance(path, str) else path_of(path)
        yield path.rpartition(":")[0] if type(path) is str else path


def _contents(config: Config) -> Iterator[tuple[str, str]]:
    """A teacher and a dataset are known by what they hold, wherever they lie."""
    if config.any_dataset:
        yield (
            f"{'dataset' if config.dataset else 'imitate'} {CONTENT}",
            open_dataset(config.any_dataset).mark(),
        )
    if config.teacher and "teacher" in named_code(config):
        yield f"teacher {CONTENT}", mark_of_value(config.teacher.rpartition("/")[2])
    elif config.teacher and is_run_teacher(config.teacher):
        checksum = 0
        for tensor in tree_leaves([own["policy"] for own in open_checkpoint(config.teacher).algorithms]):
            if isinstance(tensor, torch.Tensor):
                checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().tobytes(), checksum)
        yield f"teacher {CONTENT}", f"{checksum:08x}"
