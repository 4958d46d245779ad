"""A run's settings as they may leave this machine: without secrets, and without its folders' names."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from axiomrl.config.code_paths import paths_in
from axiomrl.config.files import lasting_settings
from axiomrl.config.settings import Config, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import is_on_hub
from axiomrl.config.variables import VARIABLE, map_texts, texts_in
from axiomrl.envs.making.families import find_family, is_registered_from
from axiomrl.errors import SettingsError

WITHHELD = "<withheld>"


def public_settings(config: Config) -> dict[str, Any]:
    """For Weights & Biases, datasets and the Hub. A file keeps its name alone."""
    settings = lasting_settings(config)
    # Kwargs are laid on top of one another, so those of one env can reach any other env of the run.
    envs = [
        *filter(None, [config.env, config.eval_env]),
        *paths_in(config.tasks),
        *paths_in(config.eval_envs),
    ]
    for name in having(Trait.REACHES_CODE):
        if name in having(Trait.NAMES_ENV):
            settings[name] = {key: _public_entry(entry, envs) for key, entry in settings[name].items()}
        else:
            is_for_envs = name in ("env_kwargs", "eval_env_kwargs")
            settings[name] = public_arguments(settings[name], envs if is_for_envs else ())
    if config.ray not in (None, "local", "auto"):
        settings["ray"] = WITHHELD
    if config.init_from and not is_on_hub(config.init_from):  # the one path that a run may keep relative
        settings["init_from"] = Path(config.init_from).name
    return map_texts(settings, lambda text: Path(text).name if text.startswith(("/", "~")) else text)


def public_arguments(arguments: Any, envs: Sequence[str] = ()) -> Any:
    """Any text may be a secret, but for ${NAME}, and for a word that goes only to known `envs`."""
    takes_no_secrets = bool(envs) and all(map(_is_known, envs))

    def public(text: str) -> str:
        is_public = VARIABLE.fullmatch(text) or (takes_no_secrets and re.fullmatch(r"[\w+-]*", text))
        return text if is_public else WITHHELD

    return map_texts(arguments, public)


def refuse_withheld(kwargs: dict[str, Any], whose: object) -> None:
    """Raises SettingsError if the kwargs of an env that is about to be made lack a text."""
    if withheld := [str(key) for key, value in kwargs.items() if WITHHELD in texts_in(value)]:
        raise SettingsError(
            f"{whose} does not hold its env's {', '.join(withheld)}, since text may be a secret; "
            f"give --env-kwargs, after the pattern {json.dumps(kwargs)}"
        )


def refuse_withheld_settings(config: Config) -> None:
    """Raises SettingsError if a new run has taken a setting that lacks a text from a pushed policy."""
    for name in (*having(Trait.REACHES_CODE), *config.own):
        if WITHHELD in texts_in(value := getattr(config, name)):
            raise SettingsError(
                f"text in {name} was withheld when it was published, since text may be a secret; "
                f"give {flag(name)}, after the pattern {json.dumps(value)}"
            )


def _public_entry(entry: Any, envs: Sequence[str]) -> Any:
    """The kwargs of a task or of an evaluation env. The env that they name is as public as --env is."""
    public = public_arguments(entry, envs)
    return public | {"env": entry["env"]} if isinstance(entry, dict) and "env" in entry else public


def _is_known(env: str) -> bool:
    """Whether it is one of Gymnasium's own envs, or of one of our families."""
    family = type(find_family(env, {}))
    return family.__module__.startswith("axiomrl_ext.") or is_registered_from(env, "gymnasium.")
