"""Decides whether the code that stored settings name may run, before any of it is imported or looked up.

It may if the command names it too, if this user signed it, or with `trust_code`. With `no_code`, only the
first counts. `asked` is always what the command says.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, NamedTuple

from axiomrl.config.code_paths import ALWAYS_CODE, code_paths
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import NETWORK_CODE, Config, ModelSettings, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS, is_on_hub, is_run_teacher
from axiomrl.config.variables import texts_in
from axiomrl.envs.making.families import CallableFamily, EnvFamily, find_family
from axiomrl.errors import SettingsError
from axiomrl.models.action_values import POLICIES
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint
from axiomrl.storage.dataset_formats import dataset_format
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.sharing import WITHHELD
from axiomrl.usercode.objects import NO_MODULE
from axiomrl.usercode.signatures import is_signed, is_trusting, refuse, signature
from axiomrl.usercode.snapshot import Kept

OF_ENVS = ["env", "env_kwargs", "tasks", "wrappers"]
ARGUMENTS = having(Trait.REACHES_CODE)
OF_NETWORKS = [name for name in ModelSettings.model_fields if name in (*NETWORK_CODE, *ARGUMENTS)]
DATASET_ENVS = {"axiomrl_ext.minari:env_of": True, "axiomrl_ext.minari:SpacesOnly": False}  # makes its env?
OUR_ALGORITHMS = {
    f"axiomrl.algorithms{module}:{name.upper()}"
    for name in BUILT_IN_ALGORITHMS
    for module in ("", f".{name}")
}


class Mention(NamedTuple):
    """A value in the settings that may lead to code."""

    setting: str
    value: Any  # a path or a PickledObject; or a dict of one keyword argument

    def __str__(self) -> str:
        return f"{flag(self.setting)} {self.value!r}"

    def signed_form(self, code: Sequence[Kept]) -> bytes:
        """What is signed. It includes the hashes of the run's code, which say what a name stood for."""
        keys = [] if isinstance(self.value, str) else [*map(str, self.value)]
        said = [self.setting, keys, sorted(texts_in(self.value)), code]
        return json.dumps(said, sort_keys=True).encode() + getattr(self.value, "pickled", b"")


def signatures_of(config: Config, code: Sequence[Kept]) -> tuple[str, ...]:
    """For the checkpoints of a run that this user trains. One that names no code has none."""
    mentions = [*_mentions(config), *([Mention("code", "")] if code else [])]
    return tuple(signature(mention.signed_form(code)) for mention in mentions)


def admit(
    checkpoint: Checkpoint,
    asked: Config,
    whose: object,
    names: Iterable[str] | None = None,
    stored: Config | None = None,
) -> Checkpoint:
    """Raises UntrustedCodeError unless the code of those settings, by default of all, may run.

    `stored` stands in for the checkpoint's settings. The result has `copies` if the run's copy may run.
    """
    if checkpoint.folder and not is_trusting(asked) and (files := _shadowing(checkpoint.folder.path)):
        refuse(whose, files, asked)
    code = checkpoint.code
    copies = checkpoint.folder.kept_code if checkpoint.folder and not asked.no_code else None
    signatures = checkpoint.signatures
    edited: list[str] = []
    if copies and not asked.trust_code:
        is_own = is_signed(Mention("code", "").signed_form(code), signatures)
        edited = [f"{file} was edited or added" for file in _edited(code, copies)] if is_own else []
        copies = copies if is_own and not edited else None
    config = stored or checkpoint.config
    _check_members(checkpoint, whose)
    if found := untrusted(config, asked, names, code, () if edited else signatures):
        refuse(whose, [*found, *edited], asked)
    return replace(checkpoint, copies=copies)


def vet(stored: Config, asked: Config, whose: object, names: Iterable[str] | None = None) -> None:
    """As `admit`, for settings that nobody signed."""
    if found := untrusted(stored, asked, names):
        refuse(whose, found, asked)


def vet_file(file: Path, stored: Config, asked: Config, names: Iterable[str] | None = None) -> None:
    """As `admit`, for the settings of a file. Beside a run's checkpoints, their signatures count."""
    folder = RunFolder(file.parent)
    if folder.is_run and any(folder.checkpoints.glob("*.pt")):
        admit(open_checkpoint(folder.path), asked, file, names, stored).stored_code.stand_in()
    else:
        vet(stored, asked, file, names)


def vet_teacher(config: Config) -> None:
    """Refuses a teacher's code as the run starts, and not only in the learner that loads it."""
    if (teacher := config.teacher) and is_run_teacher(teacher):
        checkpoint = open_checkpoint(teacher)
        admit(checkpoint, Config(**config.consent()), teacher, settings_of_policies(checkpoint))


def vet_dataset(asked: Config) -> None:
    """Refuses the code that Minari would run to open the dataset that the command names."""
    for name in filter(None, (asked.dataset, asked.imitate)):
        if (found := dataset_format(name).code_in(name, makes_env=False)) and not is_trusting(asked):
            refuse(f"the dataset {name}", found, asked)


def untrusted(
    stored: Config,
    asked: Config,
    names: Iterable[str] | None = None,
    code: Sequence[Kept] = (),
    signatures: Sequence[str] = (),
) -> list[str]:
    """The mentions in those settings that must not run, in words."""
    if is_trusting(asked):
        return []
    unnamed = set(dict(stored) if names is None else names) - asked.model_fields_set
    return [
        words
        for mention in _mentions(stored)
        if mention.setting in unnamed
        and (asked.no_code or not is_signed(mention.signed_form(code), signatures))
        for words in _code_in(mention, stored)
    ]


def settings_of_policies(checkpoint: Checkpoint) -> list[str]:
    """The settings whose code runs as its policies are built."""
    has_own_network = any(state["kind"] not in POLICIES for state in checkpoint.algorithms)
    return OF_NETWORKS + ["algo"] * has_own_network


def settings_with_code(config: Config) -> set[str]:
    return {mention.setting for mention in _mentions(config)}


def code_named_by(config: Config, names: Container[str] | None = None) -> Iterator[Mention]:
    """The import paths and objects in those settings, by default in all, that are not AxiomRL's own."""
    for name, paths in code_paths(config).items():
        if names is None or name in names:
            yield from (Mention(name, path) for path in paths if not _is_ours(name, path))


def is_registered_id(env: str) -> bool:
    """Whether that env is made without importing a module that it names, but for an env family's own."""
    if ":" not in env:
        return True
    family = find_family(env, {})
    return not (isinstance(family, CallableFamily) or type(family) is EnvFamily)


def is_plain(value: Any) -> bool:
    """Whether an argument can name no file, program, import path or variable: its texts are mere words."""
    return all(
        re.fullmatch(r"[\w+-]*|[-+\d.]*\d", text) and not (text and _is_taken(text))
        for text in texts_in(value)
        if text != WITHHELD  # which is refused before it reaches an env
    )


def _is_taken(word: str) -> bool:
    return bool(shutil.which(word) or any(entry.name.split(".")[0] == word for entry in Path().iterdir()))


def _mentions(config: Config) -> Iterator[Mention]:
    """All that needs a signature somewhere. What `_code_in` makes of one depends on the machine."""
    yield from code_named_by(config)
    # An algorithm's own settings are still text, so a schedule among them has not been recognised.
    own = {name: value for name, value in config.own.items() if isinstance(value, str) and ":" in value}
    yield from (Mention(name, value) for name, value in own.items())
    for name in having(Trait.FETCHES_CODE):
        if (value := getattr(config, name)) and (name, value) != ("ray", "local"):
            yield Mention(name, value)
    for name in (name for name in ARGUMENTS if config.has_users_code() or name not in OF_NETWORKS):
        arguments = getattr(config, name).items()
        yield from (Mention(name, {key: value}) for key, value in arguments if any(texts_in(value)))


def _is_ours(name: str, path: str) -> bool:
    """A path that merely starts in this package is not ours, since its attributes lead to any other."""
    if type(path) is not str:
        return False
    if path.startswith(f"{NO_MODULE}:") and path.partition(":")[2].isidentifier():  # an object's mere name
        return True
    if name in ALWAYS_CODE:
        return False
    if name == "teacher" and is_on_hub(path):  # a run, whose own code is vetted as it is opened
        return True
    if name in having(Trait.NAMES_ENV):
        return is_registered_id(path)
    return ":" not in path or (name == "algo" and path in OUR_ALGORITHMS)


def _code_in(mention: Mention, config: Config) -> list[str]:
    """What an unsigned mention would run here, in words."""
    name, value = mention
    dataset = config.env_kwargs.get("dataset") if config.env in DATASET_ENVS else None
    if name in ("dataset", "imitate"):
        return dataset_format(value).code_in(value, makes_env=False)
    if dataset and type(value) is str and name == "env":
        return load_feature("datasets").code_in(dataset, makes_env=DATASET_ENVS[value])
    if name in having(Trait.NAMES_ENV) and isinstance(value, dict):  # whose envs are mentions of their own
        value = [kwargs | {"env": None} if isinstance(kwargs, dict) else kwargs for kwargs in value.values()]
    is_harmless = not isinstance(value, str) and is_plain(value)
    return [] if is_harmless or (name, value) == ("env_kwargs", {"dataset": dataset}) else [str(mention)]


def _check_members(checkpoint: Checkpoint, whose: object) -> None:
    """A population's members have settings of their own, which must not be a way to name code."""
    fixed = Config.model_fields.keys() - having(Trait.TUNABLE)
    population = checkpoint.population
    for member in population.members if population else ():
        for name, value in member.settings.items():
            if name in fixed or not isinstance(value, int | float):
                raise SettingsError(f"{whose} was edited: a population cannot set {name} to {value!r}")


def _shadowing(folder: Path) -> list[str]:
    """The modules in a run's folder that would replace installed ones, since Python was started in there."""
    places = [os.path.realpath(place) for place in sys.path]
    if (own := os.path.realpath(folder)) not in places:
        return []
    later = [place for place in places[places.index(own) :] if place != own]
    names = (module.name for module in iter_modules([own]) if PathFinder.find_spec(module.name, later))
    return [f"the module {name} in its folder, which hides the installed one" for name in names]


def _edited(code: Sequence[Kept], copies: Path) -> Iterator[Path]:
    """The files in a run's copy of its code that are not as they were signed."""
    for kept in code:
        copy = copies / kept["copy"]
        for cache in list(copy.rglob("__pycache__")):  # Python would run its bytecode in place of the source
            shutil.rmtree(cache, ignore_errors=True)
        for file in (file for file in copy.rglob("*") if file.is_symlink() or not file.is_dir()):
            known = kept["sha256"].get(str(file.relative_to(copy)))
            if not (known and file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == known):
                yield file
