"""The training flags, which tyro makes from the settings. Config checks their values, as it does a file's."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import tyro
from pydantic.fields import FieldInfo

from axiomrl.config.settings import EVERYDAY, GROUPS, Config, flag

DESCRIPTION = """Trains an agent.

Flags override the --config file, which overrides the preset for the env's family. The defaults below are
those that no preset changes. `axiomrl --help` lists the other commands."""


def parse_flags(arguments: Sequence[str] | None = None) -> Config:
    return parse_with({}, "axiomrl-run", DESCRIPTION, arguments)[0]


def parse_with(
    own: dict[str, type], program: str, description: str, arguments: Sequence[str] | None
) -> tuple[Config, Any]:
    """For a command with dataclasses of flags of its own, which are attributes of the second result."""
    sections = {name: _section(name, *group) for name, group in _everyday_first().items()}
    parsed: Any = tyro.cli(
        dataclasses.make_dataclass("Flags", (own | sections).items()),
        prog=program,
        description=description,
        args=arguments,
        config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
    )
    values = {name: value for section in sections for name, value in vars(getattr(parsed, section)).items()}
    return Config(**{name: value for name, value in values.items() if value is not None}), parsed


def as_flags(settings: dict[str, Any]) -> list[str]:
    """The words that `parse_flags` reads as these settings."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif isinstance(value, tuple):
            words += [flag(name), *map(str, value)]
        else:
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            words += [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
    return words


def _everyday_first() -> dict[str, tuple[str | None, dict[str, FieldInfo]]]:
    everyday = {name: Config.model_fields[name] for name in EVERYDAY}
    return {"everyday": ("Most runs need no others.", everyday)} | {
        title: (
            group.__doc__,
            {name: each for name, each in group.model_fields.items() if name not in everyday},
        )
        for title, group in GROUPS.items()
    }


def _section(name: str, about: str | None, fields: dict[str, FieldInfo]) -> type:
    flags = [(name, _flag_type(field), None) for name, field in fields.items()]
    return dataclasses.make_dataclass(name, flags, namespace={"__doc__": about})


def _flag_type(field: FieldInfo) -> Any:
    """Every flag defaults to None, which stands for "not given"."""
    default = default_text(field)
    described = tyro.conf.arg(help=field.description, help_behavior_hint=default and f"(default: {default})")
    if field.annotation is bool:
        return Annotated[bool | None, described]
    many = get_origin(field.annotation) is tuple
    as_typed = tyro.constructors.PrimitiveConstructorSpec[Any](
        nargs="*" if many else 1,
        metavar=placeholder(field),
        instance_from_str=lambda words: words if many else words[0],
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )
    return Annotated[Any, as_typed, described]


def placeholder(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return "{" + ",".join(get_args(field.annotation)) + "}"
    kinds = {"dict": "JSON", "int": "N", "float": "X"}
    word = next((word for kind, word in kinds.items() if kind in str(field.annotation)), "TEXT")
    return word + " ..." * (get_origin(field.annotation) is tuple)


def default_text(field: FieldInfo) -> str:
    if (default := field.default) in (None, (), {}):
        return ""
    if isinstance(default, tuple):
        return " ".join(map(str, default))
    return json.dumps(default) if isinstance(default, bool) else str(default)
