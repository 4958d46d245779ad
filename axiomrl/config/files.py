"""Reads files of settings: the user's own, and the shipped presets for families of envs.

A preset may build on another (`extends`), and may hold settings for some algorithms only (`by_algo`).
Those under `with_rnn`, `with_dataset` and `with_init_from` are also by algorithm. In a run that has a
recurrent core, a dataset, or all weights of another run, they go over all others.
"""

from collections.abc import Collection, Sequence
from copy import deepcopy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import ReaderError

from axiomrl.config.parsing import as_switch, from_json, from_yaml, refuse_repeats
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait
from axiomrl.errors import SettingsError

MAX_FILE_BYTES = 1_000_000
TRANSIENT = set(having(Trait.TRANSIENT))
SWITCHES = {name for name, field in Config.model_fields.items() if field.annotation in (bool, bool | None)}
DEFAULT_PRESET = "default"
CONDITIONS = ("rnn", "dataset", "init_from")
_FOLDER = Path(str(files("axiomrl_configs")))


def read_mapping(path: Path) -> dict[str, Any]:
    """A YAML or JSON file's top-level keys, spelled as settings are, with their unchecked values."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"a config file may hold {MAX_FILE_BYTES:,} bytes at most")
        mapping = from_json(content) if path.suffix.lower() == ".json" else from_yaml(content) or {}
        if not isinstance(mapping, dict):
            raise ValueError("expected settings in the form `name: value`")
        return spelled_keys(mapping)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except (UnicodeError, ReaderError) as error:
        raise SettingsError(f"{path}: it is not text in UTF-8; save it as that ({error})") from None
    except (ValueError, RecursionError, YAMLError) as error:
        raise SettingsError(f"{path}: {error}") from None


def lasting_settings(config: Config) -> dict[str, Any]:
    """What describes a run, as plain data. A run made from it is a new one, in a folder of its own."""
    return config.model_dump(mode="json", exclude=TRANSIENT)


def spelled_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    """Spells the keys as settings are spelled. Raises ValueError if two become the same.

    What follows a dot is a key of the user's, and stays as it is. A switch's yes or no becomes a boolean.
    """
    split = ((str(key).strip().lstrip("-").partition("."), value) for key, value in mapping.items())
    pairs = [(name.replace("-", "_").lower() + dot + inner, value) for (name, dot, inner), value in split]
    if ("hidden", None) in pairs:
        raise ValueError("hidden has no value; give its layers' sizes, or [] for none")
    return refuse_repeats([(name, _switched(value) if name in SWITCHES else value) for name, value in pairs])


def _switched(value: Any) -> Any:
    return list(map(as_switch, value)) if isinstance(value, list) else as_switch(value)


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def read_preset(
    name: str, algo: str | tuple[str, ...], rnn: str | None = None, has: Collection[str] = ()
) -> dict[str, Any]:
    """A preset's settings for that algorithm, over those of the preset that it extends.

    `rnn` is the run's core, if that is not left to the preset. `has` are the other CONDITIONS that it meets.
    """
    settings, conditional = _layers(name, [algo] if isinstance(algo, str) else algo)
    met = {*has, "rnn"} if (rnn or settings.get("rnn", "none")) != "none" else has
    for condition in CONDITIONS:
        settings |= conditional[condition] if condition in met else {}
    return settings


@cache  # parsing a preset takes longer than the rest of a run's settings, and a sweep needs it for each run
def _read_shipped(path: Path) -> dict[str, Any]:
    return read_mapping(path)


def _layers(name: str, parts: Sequence[str]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Its settings for those parts of `by_algo`, and what each condition changes about them."""
    own = deepcopy(_read_shipped(_FOLDER / f"{name}.yaml"))
    empty: dict[str, dict[str, Any]] = {condition: {} for condition in CONDITIONS}
    settings, conditional = _layers(own.pop("extends"), parts) if "extends" in own else ({}, empty)
    by_algo = own.pop("by_algo", {})
    by_condition = {condition: own.pop(f"with_{condition}", {}) for condition in CONDITIONS}
    settings |= own
    for part in parts:
        settings |= by_algo.get(part, {})
        for condition, sections in by_condition.items():
            conditional[condition] |= sections.get(part, {})
    return settings, conditional
