"""The training flags, which tyro makes from the settings. Config checks their values, as it does a file's."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import tyro
from pydantic.fields import FieldInfo

from axiomrl.cli.help import Section, help_text, is_switch, meaning, placeholder, takes_many
from axiomrl.config.files import read_mapping
from axiomrl.config.other_names import OURS, nearest_setting
from axiomrl.config.settings import Config, fields_of, flag, own_fields
from axiomrl.errors import SettingsError
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.hub import config_file, is_of_a_run

NoCode = Annotated[bool, tyro.conf.FlagCreatePairsOff]  # or it would also be --no-no-code
HELP = {"-h", "--help"}
DESCRIPTION = "Trains an agent. `axiomrl --help` lists the commands that work with the results."


def parse_flags(arguments: Sequence[str] | None = None) -> Config:
    """The settings that those words give, or else the command line. Exits on --help or an unknown flag."""
    return parse_with({}, "axiomrl-run", DESCRIPTION, arguments)[0]


def parse_with(
    own: dict[str, Any], program: str, description: str, arguments: Sequence[str] | None
) -> tuple[Config, Any]:
    """`parse_flags` for a command with dataclasses of further flags. The second result has their values."""
    words, topic = _split_off_help(sys.argv[1:] if arguments is None else arguments)

    def parse(algo: str, **options: Any) -> Any:
        flags = [(name, _flag_type(field), None) for name, field in fields_of(algo).items()]
        sections = own | {"settings": dataclasses.make_dataclass("settings", flags)}
        return tyro.cli(
            dataclasses.make_dataclass("Flags", sections.items()),
            prog=program,
            args=words,
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone, tyro.conf.HelptextFromCommentsOff),
            **options,
        )

    def given(parsed: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(parsed.settings).items() if value is not None}

    parsed, unknown = parse("", return_unknown_args=True)
    if topic is not None:
        further = [Section(title, kind.__doc__, kind.__pydantic_fields__) for title, kind in own.items()]
        print(help_text(program, description, further, topic, _algorithm_of(given(parsed))), flush=True)
        sys.exit(0)
    if unknown:  # only then is the algorithm imported, and torch with it
        algo = _algorithm_of(given(parsed))
        for word in unknown:
            name = word.partition("=")[0].removeprefix("--").replace("-", "_")
            if word.startswith("--") and name in OURS and not (algo and name in own_fields(algo)):
                raise SettingsError(f"unknown flag {flag(name)}{nearest_setting(name, (), flag)}")
        parsed = parse(algo)
    return Config(**given(parsed)), parsed


def _split_off_help(arguments: Sequence[str]) -> tuple[list[str], str | None]:
    """The other words, and the topic of --help. That is empty for a plain --help, and None without one."""
    words: list[str] = []
    topic = None
    for before, word in pairwise(["", *arguments]):
        name, _, value = word.partition("=")
        if name in HELP:
            topic = value
        elif before in HELP and not word.startswith("-"):
            topic = word
        else:
            words.append(word)
    return words, topic


def _algorithm_of(flags: dict[str, Any]) -> str:
    """The algorithm that a flag names, or else the config file, or else the run. Empty if none does."""
    if flags.get("algo"):
        return Config(algo=flags["algo"]).algo
    asked = Config(no_code=bool(flags.get("no_code")), trust_code=bool(flags.get("trust_code")))
    file = config_file(flags.get("config") or "")
    # The imports load torch, which --help can do without until it has an algorithm.
    if file.is_file() and (named := read_mapping(file).get("algo")):
        config = Config(algo=named)
        if asked.no_code or is_of_a_run(file):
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


def _flag_type(field: FieldInfo) -> Any:
    """Every flag defaults to None, which stands for "not given"."""
    described = tyro.conf.arg(help=meaning(field), help_behavior_hint="")  # for the hints after a slip
    if is_switch(field):
        return Annotated[bool | None, described]
    many = takes_many(field.annotation)
    as_typed = tyro.constructors.PrimitiveConstructorSpec[Any](
        nargs="*" if many else 1,
        metavar=placeholder(field.annotation),
        instance_from_str=lambda words: words if many else words[0],
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )
    return Annotated[Any, as_typed, described]
