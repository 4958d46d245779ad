"""Writes settings.md from the config: python docs/make_settings.py."""

from pathlib import Path

from pydantic.fields import FieldInfo

from axiomrl.cli.flags import default_text, is_switch, placeholder
from axiomrl.config.settings import GROUPS, flag, own_fields
from axiomrl.config.types import BUILT_IN_ALGORITHMS

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

<!-- Written by make_settings.py, from axiomrl/config/settings.py. -->

Each is a flag, a key in a config file and an argument of `train`; [Operations](operations.md#settings)
has the spellings. A switch also has a `--no-` form. The presets in `configs/` change some of
these defaults for a family of envs or an algorithm, and a run's `config.yaml` shows what it got.
"""


def row(name: str, field: FieldInfo) -> str:
    usage = flag(name) if is_switch(field) else f"{flag(name)} {placeholder(field)}"
    return f"| `{usage}` | {default_text(field)} | {field.description} |\n"


def page() -> str:
    text = INTRODUCTION
    sections = [(title.capitalize(), group.__doc__, group.model_fields) for title, group in GROUPS.items()]
    for algo in BUILT_IN_ALGORITHMS:
        if fields := own_fields(algo):
            sections.append((algo.upper(), f"Only for `--algo {algo}`.", fields))
    for title, about, fields in sections:
        text += f"\n## {title}\n\n{about}\n\n| flag | default | meaning |\n|---|---|---|\n"
        text += "".join(row(name, field) for name, field in fields.items())
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
