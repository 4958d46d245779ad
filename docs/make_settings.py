"""Writes the reference pages from the code: python docs/make_settings.py."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic.fields import FieldInfo

from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.cli.bench import Options
from axiomrl.cli.commands import COMMANDS
from axiomrl.cli.help import as_typed, built_in_sections, meaning, placeholder, usage, usual_settings
from axiomrl.config.files import preset_names, read_mapping
from axiomrl.config.own_settings import used_settings
from axiomrl.config.settings import Config, flag, own_fields
from axiomrl.config.traits import Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS

DOCS = Path(__file__).parent
SETTINGS = """# Settings

<!-- Written by make_settings.py, from axiomrl/config/settings.py and configs/. -->

Look a training flag up on this page, or in the terminal:

```sh
axiomrl-run --help learning
```

`--help` takes a group of this page, an algorithm, a flag's name, or `all`.

Each setting is a flag, a key in a config file and an argument of `axiomrl.train`.
[Operations](operations.md#settings) has the spellings. A flag with no value also has a `--no-` form. Where a
flag takes a schedule, you may give `0.01..0` or `file.py:function` in place of a number, as
[Schedules](steering.md#schedules) explains.

The default is what a run gets on an env of no known [family](glossary.md#family), such as CartPole. It is
that of `appo`, or for a setting that `appo` does not use, that of most algorithms. The last column names the
algorithms that get another value. An env's [preset](presets.md) changes some defaults, and so can `--rnn`,
`--dataset` and `--init-from`. A run's `config.yaml` shows every value that the run got.
"""
PRESETS = """# Presets

<!-- Written by make_settings.py, from configs/. -->

A preset is a file of tuned settings. The env's [family](glossary.md#family) chooses a preset by itself, as
[Envs](envs.md) lists. To choose another preset, name it with `--config`:

```sh
axiomrl-run --env HalfCheetah-v5 --config mujoco-long
```

A run's settings come from these sources. Each source overrides those before it.

1. The built-in defaults.
2. The family's preset, or `default` for an env of no known family.
3. The preset or the file that `--config` names.
4. Your flags.

A preset starts from the preset that it extends. Its table then applies from top to bottom. Rows with a
condition, such as "With `--rnn`", apply last, even if they belong to the extended preset. An algorithm of
your own gets the rows of the class that it subclasses.
"""
COMMANDS_INTRODUCTION = """# Commands

<!-- Written by make_settings.py, from axiomrl/cli/. -->

`axiomrl-run` trains, and [Settings](settings.md) lists its flags. The subcommands of `axiomrl` do everything
else. Look their flags up on this page, or in the terminal:

```sh
axiomrl eval --help
```

[Experiments](experiments.md) shows most of these commands at work.
"""
SECTIONS_OF_PRESETS = {
    "by_algo": "",
    "with_rnn": "With `--rnn`: ",
    "with_dataset": "With `--dataset`: ",
    "with_init_from": "With all weights of `--init-from`: ",
}


def settings_page() -> str:
    usual = {algo: usual_settings(algo).completed() for algo in BUILT_IN_ALGORITHMS}
    text = SETTINGS
    for title, about, fields in built_in_sections():
        rows = [setting_row(name, field, usual) for name, field in fields.items()]
        text += section(title.capitalize(), prose(about), ["flag", "default", "meaning"], rows)
    for algo, config in usual.items():
        if rows := [setting_row(name, field, {algo: config}) for name, field in own_fields(algo).items()]:
            text += section(algo.upper(), f"Only for `--algo {algo}`.", ["flag", "default", "meaning"], rows)
    return text


def setting_row(name: str, field: FieldInfo, usual: dict[str, Config]) -> list[str]:
    algos_by_value = defaultdict(list)
    for algo, config in usual.items() if name != "algo" else [("appo", Config())]:
        if Trait.OF_ALGORITHMS not in field.metadata or name in used_settings(find_algorithm(algo)):
            algos_by_value[as_typed(getattr(config, name))].append(algo)
    ranked = sorted(algos_by_value.items(), key=lambda item: ("appo" not in item[1], -len(item[1])))
    others = "; ".join(f"{value or 'none'} for {', '.join(algos)}" for value, algos in ranked[1:])
    explained = prose(meaning(field)) + (others and f"<br>*Other defaults:* {others}.")
    return [f"`{usage(name, field)}`", ranked[0][0], explained]


def presets_page() -> str:
    text = PRESETS
    for name in sorted(preset_names(), key=lambda name: (name not in ("base", "default"), name)):
        file = Path(str(files("axiomrl_configs")), f"{name}.yaml")
        comments = takewhile(lambda line: line.startswith("#"), file.read_text().splitlines())
        about = [prose(line.removeprefix("# ")) for line in comments]
        preset = read_mapping(file)
        if parent := preset.pop("extends", None):
            about.append(f"It extends [`{parent}`](#{parent}).")
        text += section(name, "\n".join(about), ["for", "it sets"], preset_rows(preset))
    return text


def preset_rows(preset: dict[str, Any]) -> Iterator[list[str]]:
    parts_of = {}
    for algo in BUILT_IN_ALGORITHMS:
        parts = find_algorithm(algo).preset
        parts_of[algo] = (parts,) if isinstance(parts, str) else parts
    if common := {name: value for name, value in preset.items() if name not in SECTIONS_OF_PRESETS}:
        yield ["every algorithm", as_flags(common)]
    for key, condition in SECTIONS_OF_PRESETS.items():
        algos_by_row = defaultdict(list)
        for part, settings in preset.get(key, {}).items():
            for algo, parts in parts_of.items():
                if part in parts:
                    algos_by_row[parts.index(part), as_flags(settings)].append(algo)
        for (_, flags), algos in sorted(algos_by_row.items(), key=lambda item: item[0][0]):
            yield [condition + ", ".join(sorted(algos)), flags]


def as_flags(settings: dict[str, Any]) -> str:
    checked = Config.stored(settings)
    flags = []
    for name in settings:
        if isinstance(value := getattr(checked, name), bool):
            flags.append(flag(name if value else f"no_{name}"))
        else:
            flags.append(f"{flag(name)} {as_typed(value)}")
    return " ".join(f"`{text}`" for text in flags)


def commands_page() -> str:
    text = COMMANDS_INTRODUCTION
    for name, command in COMMANDS.items():
        about, rows = prose(inspect.getdoc(command).partition("\n\n")[0]), list(command_rows(command))
        if name == "bench":
            about += " It also takes the [training flags](settings.md)."
            fields = Options.__pydantic_fields__.items()
            rows = [[f"`{usage(key, own)}`", as_typed(own.default), meaning(own)] for key, own in fields]
        text += section(f"axiomrl {name}", about, ["argument", "default", "meaning"], rows)
    return text


def command_rows(command: Callable[..., object]) -> Iterator[list[str]]:
    """An argument's help is in its annotation, or else under Args in the command's docstring."""
    described = dict(re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(command)))
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        kind, *notes = get_args(kind) if get_origin(kind) is Annotated else [kind]
        (explained,) = [note.help for note in notes if getattr(note, "help", None)] or [described[name]]
        if parameter.kind is parameter.POSITIONAL_ONLY:
            typed = name.upper() + " ..." * (get_origin(kind) is tuple)
        else:
            typed = flag(name) if kind is bool else f"{flag(name)} {placeholder(kind)}"
        default = "required" if parameter.default is parameter.empty else as_typed(parameter.default)
        yield [f"`{typed}`", default, prose(explained)]


def section(title: str, about: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"\n## {title}\n\n{about}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def prose(text: str) -> str:
    """Plain text as one line of Markdown that is safe in a table, with its flags set as code."""
    text = re.sub(r"[*|]", r"\\\g<0>", " ".join(text.split())).replace("<", "&lt;")
    return re.sub(r"(?<![\w`-])--[a-z][\w-]*", r"`\g<0>`", text)


PAGES = {"settings.md": settings_page, "presets.md": presets_page, "commands.md": commands_page}

if __name__ == "__main__":
    for page_name, make in PAGES.items():
        (DOCS / page_name).write_text(make())
