"""The generated pages are current, and say what a run really gets."""

import re
import runpy

import pytest
import yaml

import axiomrl
from axiomrl.cli.flags import parse_flags
from axiomrl.config.files import preset_names, read_preset
from axiomrl.config.own_settings import import_algorithm, used_settings
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait
from tests.running import ROOT

MAKER = runpy.run_path(str(ROOT / "docs/make_settings.py"))


def rows_in(text):
    return [re.split(r" ?(?<!\\)\| ?", line)[1:-1] for line in text.splitlines() if line.startswith("|")]


@pytest.mark.parametrize("name", MAKER["PAGES"])
def test_a_page_is_what_the_code_gives_and_no_row_is_broken(name):
    text = (ROOT / "docs" / name).read_text()
    assert text == MAKER["PAGES"][name](), "run: python docs/make_settings.py"
    for table in re.findall(r"(?m)^\|(?:.+\n)+", text):
        header, *rows = rows_in(table)
        assert len(rows) == table.count("\n") - 1 and {len(row) for row in rows} == {len(header)}


@pytest.mark.parametrize("algo", ["appo", "ppo", "rainbow"])
@pytest.mark.thorough_after(1)
def test_the_defaults_on_the_page_are_those_that_a_run_stores(algo):
    given = {"algo": algo, "total_steps": 1, "serial": True}
    stored = yaml.safe_load((axiomrl.train(**given).dir / "config.yaml").read_text())
    page = (ROOT / "docs/settings.md").read_text().partition("## CQL")[0]
    words = []
    for usage, default, meaning in rows_in(page):
        others = re.findall(r"([\w. ]+) for ([\w, ]+)", meaning.partition("Other defaults:* ")[2])
        default = next((value for value, algos in others if algo in algos.split(", ")), default)
        if usage.startswith("`") and default not in ("", "auto"):
            name = usage.strip("`").split()[0]
            words += {"on": [name], "off": []}.get(default, [name, *default.split()])
    unused = set(having(Trait.OF_ALGORITHMS)) - used_settings(import_algorithm(algo)).keys()
    shown = parse_flags(words).model_dump(mode="json", exclude_unset=True, exclude={*given, *unused})
    assert len(shown) > 50 and {name: stored[name] for name in shown} == shown


@pytest.mark.parametrize("algo", ["ppo", "flashsac"])
def test_following_a_presets_rows_gives_its_settings(algo):
    sections = dict(part.split("\n", 1) for part in (ROOT / "docs/presets.md").read_text().split("\n## ")[1:])
    assert sorted(sections) == preset_names()

    def flags_of(name):
        parents = re.findall(r"It extends \[`(.*)`\]", sections[name])
        rows = rows_in(sections[name])
        own = [
            flags for who, flags in rows if {algo, "every algorithm"} & {*who.split(", ")} and ":" not in who
        ]
        return " ".join([*map(flags_of, parents), *own]).replace("`", "")

    expected = read_preset("mujoco-server", {"ppo": "ppo", "flashsac": ("sac", "flashsac")}[algo])
    assert parse_flags(flags_of("mujoco-server").split()).given() == Config(**expected).given()
