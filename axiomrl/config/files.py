"""Reads and writes files of settings."""

from pathlib import Path
from typing import Any

import yaml

from axiomrl.config.parsing import from_json, from_yaml, refuse_repeats
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError

MAX_FILE_BYTES = 1_000_000
FORMER_NAMES = {"milestone_steps": "milestone_every", "opponents": "keep_opponents"}  # up to format 2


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
    except (UnicodeError, yaml.reader.ReaderError) as error:
        raise SettingsError(f"{path}: it is not text in UTF-8; save it as that ({error})") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise SettingsError(f"{path}: {error}") from None


def read_settings(path: Path, beside: Config | None = None) -> dict[str, Any]:
    """The settings that a file gives, checked. Its algorithm may be named in the settings `beside` it."""
    mapping = read_mapping(path)
    try:
        if mapping.get("config") is not None:
            raise SettingsError("one config file cannot name another; copy its settings in")
        mapping = with_current_names(mapping)
        lent = beside.model_dump(include={"algo", "run_dir"}, exclude_unset=True) if beside else {}
        return Config(**lent | mapping).model_dump(include=set(mapping))
    except (SettingsError, ValueError) as error:
        raise SettingsError(f"{path}: {error}") from None


def read_stored_settings(path: Path) -> dict[str, Any]:
    """Those of a run's config.yaml. Its algorithm need not be there to be imported."""
    mapping = read_mapping(path)
    try:
        return Config.stored(with_current_names(mapping)).given()
    except ValueError as error:
        raise SettingsError(f"{path}: {error}") from None


def with_current_names(stored: dict[str, Any]) -> dict[str, Any]:
    """Those settings, with any that were renamed under their present names."""
    return refuse_repeats([(FORMER_NAMES.get(name, name), value) for name, value in stored.items()])


def lasting_settings(config: Config) -> dict[str, Any]:
    """What describes a run, as plain data. A run made from it is a new one, in a folder of its own."""
    return config.model_dump(mode="json", exclude={"config", "run_dir", "no_code"})


def spelled_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    """As settings are spelled. Raises ValueError if two become the same.

    What follows a dot is a key of the user's, and stays as it is.
    """
    split = ((str(key).strip().lstrip("-").partition("."), value) for key, value in mapping.items())
    pairs = [(name.replace("-", "_").lower() + dot + inner, value) for (name, dot, inner), value in split]
    if ("hidden", None) in pairs:
        raise ValueError("hidden has no value; give its layers' sizes, or [] for none")
    return refuse_repeats(pairs)
