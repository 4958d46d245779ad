"""The --help of the commands that take the training flags. docs/make_settings.py uses the same words."""

import shutil
import textwrap
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from axiomrl.config.files import DEFAULT_PRESET, read_preset
from axiomrl.config.own_settings import fixed_settings
from axiomrl.config.schedules import Scheduled
from axiomrl.config.settings import GROUPS, Config, fields_of, flag, having, own_fields
from axiomrl.config.traits import Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.errors import SettingsError, nearest, printable

NARROWEST, WIDEST = 80, 120
FLAG_COLUMNS = 24
NOTES = (
    "The defaults shown are those of {algo} on an env of no known family. A preset, such as atari, changes "
    "some of them. Flags override the --config file, which overrides the preset. A flag with no value also "
    "has a --no- form."
)


class Section(NamedTuple):
    """Flags under a title."""

    title: str
    about: str
    fields: dict[str, FieldInfo]


def help_text(program: str, about: str, own: list[Section], topic: str, algo: str) -> str:
    """What `--help TOPIC` prints. `own` are the command's further flags, and `algo` may be empty."""
    groups = {section.title: section for section in built_in_sections()}
    name = topic.lower().replace("-", "_")
    if name in BUILT_IN_ALGORITHMS or ":" in topic:
        algo = Config(algo=topic).algo
        sections = [algorithm_section(algo)]
    elif name in groups:
        sections = [groups[name]]
    elif name in (fields := fields_of(algo)):
        sections = [Section("", "", {name: fields[name]})]
    elif name == "all":
        sections = [*own, *groups.values(), *([algorithm_section(algo)] if algo else [])]
    elif not topic:
        everyday = Section("everyday flags", "", {name: fields[name] for name in having(Trait.EVERYDAY)})
        sections = [*own, algorithm_section(algo) if algo and own_fields(algo) else everyday]
    else:
        hint = nearest(name, [*groups, *BUILT_IN_ALGORITHMS, *fields])
        topics = f"all, an algorithm, a flag's name or one of {', '.join(groups)}"
        raise SettingsError(f"--help takes {topics}, not {topic!r}{hint}")
    defaults = usual_settings(algo)
    blocks = [f"usage: {program} [FLAGS]", _wrapped(about), *(_listed(part, defaults) for part in sections)]
    blocks.append(_wrapped(NOTES.format(algo=defaults.algo.rpartition(":")[2])))
    if not topic:
        blocks.append(_topics(program, groups))
    return printable("\n\n".join(blocks))


def built_in_sections() -> list[Section]:
    return [Section(title, group.__doc__ or "", group.model_fields) for title, group in GROUPS.items()]


def algorithm_section(algo: str) -> Section:
    fields = own_fields(algo)
    about = "The algorithm's own flags." if fields else "This algorithm has no flags of its own."
    return Section(algo.rpartition(":")[2], about, fields)


def usual_settings(algo: str = "") -> Config:
    """What a run of that algorithm gets on an env of no known family. Naming an algorithm loads torch."""
    if not algo:
        return Config(**read_preset(DEFAULT_PRESET, Config().algo))
    from axiomrl.algorithms.parts.base import find_algorithm

    algorithm = find_algorithm(algo)
    return Config(algo=algo, **read_preset(DEFAULT_PRESET, algorithm.preset) | fixed_settings(algorithm))


def usage(name: str, field: FieldInfo) -> str:
    """The flag, with a placeholder for its value."""
    return flag(name) if is_switch(field) else f"{flag(name)} {placeholder(field.annotation)}"


def meaning(field: FieldInfo) -> str:
    """The setting's help, on one line."""
    schedule = " Takes a schedule." * (Scheduled in field.metadata)
    return " ".join((field.description or "").split()) + schedule


def is_switch(field: FieldInfo) -> bool:
    """Whether its flag takes no value, and has a --no- form."""
    return field.annotation in (bool, bool | None)


def takes_many(annotation: Any) -> bool:
    return "tuple[" in str(annotation)  # also where it may be None


def placeholder(annotation: Any) -> str:
    """What stands for a value of that type."""
    if get_origin(annotation) is Literal:
        return "{" + ",".join(get_args(annotation)) + "}"
    kinds = {"dict": "JSON", "int": "N", "float": "X", "pathlib": "PATH"}
    word = next((word for kind, word in kinds.items() if kind in str(annotation)), "TEXT")
    return word + " ..." * takes_many(annotation)


def as_typed(value: Any) -> str:
    """A default as one would type it, or empty if there is none. A switch is on or off."""
    if value in (None, (), {}):
        return ""
    if isinstance(value, tuple | list):
        return " ".join(map(as_typed, value))
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value).removesuffix(".0")


def _listed(section: Section, defaults: Config) -> str:
    values = dict(defaults)
    lines = [_wrapped(f"{section.title}: {section.about}")] if section.title else []
    for name, field in section.fields.items():
        default = as_typed(values.get(name, field.default))
        lines.append(_row(usage(name, field), meaning(field) + (default and f" Default: {default}.")))
    return "\n".join(lines)


def _topics(program: str, groups: dict[str, Section]) -> str:
    rows = {
        "--help all": "Every flag.",
        "--help ALGORITHM": "An algorithm's own flags, as in --help rainbow.",
        "--help NAME": "One flag, as in --help gae-lambda.",
    }
    # The first sentence says what a group holds.
    rows |= {f"--help {title}": group.about.split(".")[0] + "." for title, group in groups.items()}
    return "\n".join([f"To see more flags, run {program} with:", *(_row(*row) for row in rows.items())])


def _row(left: str, right: str) -> str:
    indent = " " * FLAG_COLUMNS
    if len(start := f"  {left}  ") > FLAG_COLUMNS:
        return f"  {left}\n{_wrapped(right, indent, indent)}"
    return _wrapped(right, start.ljust(FLAG_COLUMNS), indent)


def _wrapped(text: str, first: str = "", others: str = "") -> str:
    width = min(max(shutil.get_terminal_size().columns, NARROWEST), WIDEST)
    return textwrap.fill(text, width, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)
