"""The training flags, which tyro makes from the settings. Config checks their values, as it does a file's."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import tyro
from pydantic.fields import FieldInfo

from axiomrl.config.files import read_mapping
from axiomrl.config.other_names import OURS, nearest_setting
from axiomrl.config.settings import GROUPS, Config, flag, having, own_fields
from axiomrl.config.traits import Trait
from axiomrl.config.types import expanded
from axiomrl.errors import SettingsError
from axiomrl.storage.folder import RunFolder

NoCode = Annotated[bool, tyro.conf.FlagCreatePairsOff]  # or it would also be --no-no-code
HELP = {"-h", "--help"}
DESCRIPTION = """Trains an agent.

Flags override the --config file, which overrides the preset for the env's family. The defaults below are
those that no preset changes. With --algo, this also shows that algorithm's own settings. `axiomrl --help`
lists the other commands."""


def parse_flags(arguments: Sequence[str] | None = None) -> Config:
    """The settings that those words give, or else the command line. Exits on --help or an unknown flag."""
    return parse_with({}, "axiomrl-run", DESCRIPTION, arguments)[0]


def parse_with(
    own: dict[str, type], program: str, description: str, arguments: Sequence[str] | None
) -> tuple[Config, Any]:
    """`parse_flags` for a command with dataclasses of further flags: attributes of the second result."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    sections = _built_in_sections()

    def parse(words: list[str], **options: Any) -> Any:
        return tyro.cli(
            dataclasses.make_dataclass("Flags", (own | sections).items()),
            prog=program,
            description=description,
            args=words,
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone),
            **options,
        )

    def given(parsed: Any) -> dict[str, Any]:
        values = (pair for section in sections for pair in vars(getattr(parsed, section)).items())
        return {name: value for name, value in values if value is not None}

    parsed, unknown = parse([word for word in words if word not in HELP], return_unknown_args=True)
    if unknown or HELP.intersection(words):  # only then is the algorithm imported, and torch with it
        algo = _algorithm_of(given(parsed))
        if algo and (fields := own_fields(algo)):
            about = f"The settings of {algo.rpartition(':')[2]}."
            sections = {"algorithm": _section("algorithm", about, fields)} | sections
        for word in unknown:
            name = word.partition("=")[0].removeprefix("--").replace("-", "_")
            if word.startswith("--") and name in OURS and not (algo and name in own_fields(algo)):
                raise SettingsError(f"unknown flag {flag(name)}{nearest_setting(name, (), flag)}")
        parsed = parse(words)
    return Config(**given(parsed)), parsed


def _algorithm_of(flags: dict[str, Any]) -> str:
    """The algorithm that a flag names, or else the config file, or else the run. Empty if none does."""
    if flags.get("algo"):
        return Config(algo=flags["algo"]).algo
    asked = Config(no_code=bool(flags.get("no_code")), trust_code=bool(flags.get("trust_code")))
    file = expanded(flags.get("config") or "")
    # The imports load torch, which --help can do without until it has an algorithm.
    if file.is_file() and (named := read_mapping(file).get("algo")):
        config = Config(algo=named)
        if asked.no_code or RunFolder(file.parent).is_run:
            from axiomrl.storage.trust import vet_file

            vet_file(file, config, asked, ["algo"])
        return config.algo
    if (run := flags.get("run_dir")) and RunFolder(run).is_run:
        from axiomrl.storage.checkpoints import open_checkpoint  # which alone holds a class that was pickled
        from axiomrl.storage.trust import admit

        checkpoint = admit(open_checkpoint(run), asked, run, ["algo"])
        checkpoint.stored_code.stand_in(["algo"])
        return checkpoint.config.algo
    return ""


def as_flags(settings: dict[str, Any]) -> list[str]:
    """The words that `parse_flags` reads as these settings."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words += [flag(name if value else f"no_{name}")] * (value or not name.startswith("no_"))
        elif isinstance(value, tuple):
            words += [flag(name), *map(str, value)]
        else:
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            words += [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
    return words


def _built_in_sections() -> dict[str, type]:
    everyday = {name: Config.model_fields[name] for name in having(Trait.EVERYDAY)}
    sections = {"everyday": _section("everyday", "Most runs need no others.", everyday)}
    for title, group in GROUPS.items():
        others = {name: field for name, field in group.model_fields.items() if name not in everyday}
        sections[title] = _section(title, group.__doc__, others)
    return sections


def _section(name: str, about: str | None, fields: dict[str, FieldInfo]) -> type:
    flags = [(name, _flag_type(field), None) for name, field in fields.items()]
    return dataclasses.make_dataclass(name, flags, namespace={"__doc__": about})


def _flag_type(field: FieldInfo) -> Any:
    """Every flag defaults to None, which stands for "not given"."""
    default = default_text(field)
    described = tyro.conf.arg(help=field.description, help_behavior_hint=default and f"(default: {default})")
    if is_switch(field):
        return Annotated[bool | None, described]
    many = _takes_many(field)
    as_typed = tyro.constructors.PrimitiveConstructorSpec[Any](
        nargs="*" if many else 1,
        metavar=placeholder(field),
        instance_from_str=lambda words: words if many else words[0],
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )
    return Annotated[Any, as_typed, described]


def _takes_many(field: FieldInfo) -> bool:
    return "tuple[" in str(field.annotation)  # also where it may be None


def is_switch(field: FieldInfo) -> bool:
    """Whether its flag takes no value, and has a --no- form."""
    return field.annotation in (bool, bool | None)


def placeholder(field: FieldInfo) -> str:
    """What --help shows in place of that setting's value."""
    if get_origin(field.annotation) is Literal:
        return "{" + ",".join(get_args(field.annotation)) + "}"
    kinds = {"dict": "JSON", "int": "N", "float": "X"}
    word = next((word for kind, word in kinds.items() if kind in str(field.annotation)), "TEXT")
    return word + " ..." * _takes_many(field)


def default_text(field: FieldInfo) -> str:
    """That setting's default as it would be typed, or empty if it has none."""
    if (default := field.default) in (None, (), {}):
        return ""
    if isinstance(default, tuple):
        return " ".join(map(str, default))
    return json.dumps(default) if isinstance(default, bool) else str(default)
