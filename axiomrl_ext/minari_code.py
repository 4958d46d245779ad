"""Finds the code that a Minari dataset's metadata names, and runs none of it."""

import json
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path

from axiomrl.envs.making.families import find_family
from axiomrl.errors import SettingsError
from axiomrl.storage.trust import is_plain, is_registered_id
from axiomrl.usercode.search_path import is_in

KNOWN_WRAPPER = re.compile(r"(gymnasium\.wrappers|minigrid\.wrappers|axiomrl_ext\.families)(\.\w+)*:[A-Z]\w*")
# Minari cuts these from a spec's text before it parses that, so what it sees could differ otherwise.
CUT = ('"order_enforce": true,', '"apply_api_compatibility": false,', '"autoreset": false, ')


def code_in(name: str, makes_env: bool) -> list[str]:
    """What opening that dataset would run, in words. Minari makes its env if it lacks a space, too."""
    try:
        metadata = MinariStorage.read_raw_metadata(get_dataset_path(str(name)) / "data")
    except (OSError, ValueError):  # which Minari then finds too
        return []
    if not makes_env and "observation_space" in metadata and "action_space" in metadata:
        return []
    texts = (metadata.get(key) for key in ("env_spec", "eval_env_spec"))
    try:
        return list(dict.fromkeys(words for text in texts if text for words in _code_in_spec(text)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SettingsError(f"cannot open the dataset {name}, which may be damaged: {error!r}") from None


def _code_in_spec(text: str) -> list[str]:
    for cut in CUT:
        text = text.replace(cut, "")
    spec = json.loads(text)
    entry_point = spec["entry_point"] or ""
    package = re.split(r"[.:]", entry_point)[0]
    registered = _registered(spec["id"], package)
    if not (registered and registered.entry_point == entry_point):
        is_there = package in sys.modules or not package.isidentifier() or find_spec(package)
        return (
            [f"the entry point {entry_point!r}"]
            if entry_point and (is_there or is_in(Path.cwd(), package))
            else []
        )
    wrappers = spec["additional_wrappers"]
    paths = (wrapper["entry_point"] for wrapper in wrappers)
    arguments = [pair for pair in spec["kwargs"].items() if pair not in registered.kwargs.items()]
    arguments += [pair for wrapper in wrappers for pair in (wrapper["kwargs"] or {}).items()]
    return [f"the wrapper {path!r}" for path in paths if not KNOWN_WRAPPER.fullmatch(path)] + [
        f"the argument {key}={value!r}" for key, value in arguments if not is_plain(value)
    ]


def _registered(name: str, package: str) -> Any:
    """That id's spec on this machine, for which the package of an env family may be imported."""
    for env in (name, f"{package}:{name}"):
        if name not in gym.registry and is_registered_id(env):
            with suppress(SettingsError):
                find_family(env, {}).load()
    return gym.registry.get(name)
