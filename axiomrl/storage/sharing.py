"""A run's settings as they may leave this machine: without secrets, and without its folders' names."""

import re
from pathlib import Path
from typing import Any

from axiomrl.config.files import lasting_settings
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait
from axiomrl.config.variables import VARIABLE, map_texts
from axiomrl.envs.making.families import find_family, is_registered_from

WITHHELD = "<withheld>"


def public_settings(config: Config) -> dict[str, Any]:
    """For Weights & Biases, and for datasets. A file keeps its name alone."""
    settings = lasting_settings(config)
    for name in having(Trait.REACHES_CODE):
        settings[name] = public_arguments(settings[name], config.env if name == "env_kwargs" else "")
    if config.ray not in (None, "local", "auto"):
        settings["ray"] = WITHHELD
    return map_texts(settings, lambda text: Path(text).name if text.startswith(("/", "~")) else text)


def public_arguments(arguments: Any, env: str) -> Any:
    """Any text may be a secret, but for ${NAME}, and for a word that goes to an env that takes no secrets."""
    takes_no_secrets = bool(env) and _is_known(env)

    def public(text: str) -> str:
        is_public = VARIABLE.fullmatch(text) or (takes_no_secrets and re.fullmatch(r"[\w+-]*", text))
        return text if is_public else WITHHELD

    return map_texts(arguments, public)


def _is_known(env: str) -> bool:
    """Whether it is one of Gymnasium's own envs, or of one of our families."""
    family = type(find_family(env, {}))
    return family.__module__.startswith("axiomrl_ext.") or is_registered_from(env, "gymnasium.")
