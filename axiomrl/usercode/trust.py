"""The code that a run's settings name. Opening someone's run would run it, by an import or a pickle."""

import logging
from collections.abc import Iterable

from axiomrl.config.settings import Config, flag
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.making.families import CallableFamily, EnvFamily, find_family
from axiomrl.errors import SettingsError
from axiomrl.usercode.files import naming_code, paths_in

log = logging.getLogger(__name__)

OF_ENVS = ("env", "wrappers")
OUR_ALGORITHMS = {
    f"axiomrl.algorithms{module}:{name.upper()}"
    for name in BUILT_IN_ALGORITHMS
    for module in ("", f".{name}")
}


def of_training(config: Config) -> list[str]:
    """The settings whose code training runs. A dataset names an env, and a cluster sends back pickles."""
    return [*naming_code(config), "dataset", "ray"]


def vet_code(config: Config, names: Iterable[str], whose: object, no_code: bool) -> None:
    """Says in one line what code those settings are about to run, or with `no_code` refuses it."""
    found = [
        f"{flag(name)} {each!r}"
        for name in names
        for each in paths_in(getattr(config, name))
        if each and not _is_ours(name, each)
    ]
    if found and no_code:
        raise SettingsError(f"--no-code refuses what {whose} names: {', '.join(found)}")
    if found:
        log.warning("Running the code that %s names: %s. --no-code would refuse it.", whose, ", ".join(found))


def _is_ours(name: str, value: str) -> bool:
    """A path that merely starts in this package is not, since its attributes lead to any other."""
    if type(value) is not str or name in ("wrappers", "extra_loss", "callbacks", "dataset", "ray"):
        return type(value) is str and (name, value) == ("ray", "local")
    if ":" not in value:  # a built-in name, or a registered id
        return True
    if name in ("env", "eval_env", "eval_envs"):
        family = find_family(value, {})
        return not (isinstance(family, CallableFamily) or type(family) is EnvFamily)
    return name == "algo" and value in OUR_ALGORITHMS
