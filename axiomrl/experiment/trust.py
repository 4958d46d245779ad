"""Announces or refuses the code that a run's settings name. Opening someone's run would run it."""

import logging
from collections.abc import Iterable

from axiomrl.config.code_paths import ALWAYS_CODE, code_paths, paths_in
from axiomrl.config.settings import Config, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.making.families import CallableFamily, EnvFamily, find_family
from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

OF_ENVS = having(Trait.NAMES_CODE, Trait.CHANGES_TASK)
FETCHING_CODE = having(Trait.FETCHES_CODE)
OUR_ALGORITHMS = {
    f"axiomrl.algorithms{module}:{name.upper()}"
    for name in BUILT_IN_ALGORITHMS
    for module in ("", f".{name}")
}


def vet_training(stored: Config, asked: Config, whose: object) -> None:
    """Vets all the code that training with someone's settings would run, but for what the user named."""
    names = [name for name in (*code_paths(stored), *FETCHING_CODE) if name not in asked.model_fields_set]
    vet_code(stored, names, whose, asked.no_code)


def vet_code(config: Config, names: Iterable[str], whose: object, no_code: bool) -> None:
    """Says in one line what code those settings are about to run, or with `no_code` refuses it."""
    found = ", ".join(
        f"{flag(name)} {path!r}"
        for name in names
        for path in paths_in(getattr(config, name))
        if path and not _is_ours(name, path)
    )
    if found and no_code:
        raise SettingsError(f"--no-code refuses what {whose} names: {found}")
    if found:
        log.warning("Running the code that %s names: %s. --no-code would refuse it.", whose, found)


def _is_ours(name: str, path: str) -> bool:
    """A path that merely starts in this package is not ours, since its attributes lead to any other."""
    if type(path) is not str or name in (*ALWAYS_CODE, *FETCHING_CODE):
        return type(path) is str and (name, path) == ("ray", "local")
    if ":" not in path:  # a built-in name, or a registered id
        return True
    if name in having(Trait.NAMES_ENV):
        family = find_family(path, {})
        return not (isinstance(family, CallableFamily) or type(family) is EnvFamily)
    return name == "algo" and path in OUR_ALGORITHMS
