"""Reads and writes files of settings."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError

MAX_FILE_BYTES = 1_000_000
FORMER_NAMES = {"milestone_steps": "milestone_every", "opponents": "keep_opponents"}  # up to format 2
_FLOAT_TAG = "tag:yaml.org,2002:float"
# YAML 1.1 reads 1e-4 as text, which would reach an env's constructor as such.
_EXPONENT_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _refuse_repeats([(str(key.value), value) for key, value in node.value])
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that _Loader would take for a number."""


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_FLOAT_TAG, _EXPONENT_FLOAT, list("-+0123456789."))


def read_mapping(path: Path) -> dict[str, Any]:
    """A YAML or JSON file's top-level keys, spelled as settings are, with their unchecked values."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"a config file may hold {MAX_FILE_BYTES:,} bytes at most")
        if path.suffix.lower() == ".json":
            mapping = json.loads(content, object_pairs_hook=_refuse_repeats)
        else:
            mapping = yaml.load(content, _Loader) or {}
        if not isinstance(mapping, dict):
            raise ValueError("expected settings in the form `name: value`")
        return spelled_keys(mapping)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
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
    return _refuse_repeats([(FORMER_NAMES.get(name, name), value) for name, value in stored.items()])


def lasting_settings(config: Config) -> dict[str, Any]:
    """What describes a run, as plain data. A run made from it is a new one, in a folder of its own."""
    return config.model_dump(mode="json", exclude={"config", "run_dir"})


def as_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def spelled_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    """As settings are spelled. Raises ValueError if two become the same."""
    pairs = [
        (str(key).strip().lstrip("-").replace("-", "_").lower(), value) for key, value in mapping.items()
    ]
    return _refuse_repeats(pairs)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping
