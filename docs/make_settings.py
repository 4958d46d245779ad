"""Writes settings.md from the config: python docs/make_settings.py."""

from pathlib import Path

from pydantic.fields import FieldInfo

from axiomrl.cli.flags import default_text, placeholder
from axiomrl.config.settings import GROUPS, flag

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

<!-- Written by make_settings.py, from axiomrl/config/settings.py. -->

Each is a flag, a key in a config file and an argument of `train`; [Operations](operations.md#settings)
has the spellings. A switch also has a `--no-` form. The [presets](../configs) change some of
these defaults for a family of envs or an algorithm, and a run's `config.yaml` shows what it got.
"""


def row(name: str, field: FieldInfo) -> str:
    usage = flag(name) if field.annotation is bool else f"{flag(name)} {placeholder(field)}"
    return f"| `{usage}` | {default_text(field)} | {field.description} |\n"


def page() -> str:
    text = INTRODUCTION
    for title, group in GROUPS.items():
        text += (
            f"\n## {title.capitalize()}\n\n{group.__doc__}\n\n| flag | default | meaning |\n|---|---|---|\n"
        )
        text += "".join(row(name, field) for name, field in group.model_fields.items())
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
