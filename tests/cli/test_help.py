import re
import subprocess
import sys

import pytest

from axiomrl import Config, SettingsError
from axiomrl.cli.flags import parse_flags
from axiomrl.config.settings import flag
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from tests.commands import axiomrl_command


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def show(*words):
        with pytest.raises(SystemExit, match="0"):
            axiomrl_command(*words) if words[0] == "bench" else parse_flags(words)
        return capsys.readouterr().out

    return show


def flags_in(text):
    return re.findall(r"(?m)^  (--(?!help)[\w-]+)", text)


@pytest.mark.parametrize("words", [[], ["bench"], ["--algo", "fasttd3"], ["--algo", "rainbow"]])
def test_the_help_is_one_screen_that_says_how_to_see_more(words, shown):
    lines = shown(*words, "--help").splitlines()
    assert len(lines) <= 70 and max(map(len, lines)) <= 80
    assert any(line.startswith("  --help all") for line in lines)


def test_the_groups_that_it_names_hold_every_flag_once_and_so_does_all(shown):
    groups = set(re.findall(r"(?m)^  --help ([a-z]+)", shown("-h"))) - {"all"}
    every = sorted(map(flag, Config.model_fields))
    assert sorted(name for group in groups for name in flags_in(shown("--help", group))) == every
    assert sorted(flags_in(shown("--help=all"))) == every
    assert set(flags_in(shown("bench", "--help", "all"))) == {*every, "--seconds", "--json"}
    assert not {*groups, "all"} & {*BUILT_IN_ALGORITHMS}


def test_an_algorithm_has_its_own_flags_and_defaults(shown):
    assert flags_in(shown("--help", "qmix")) == ["--mixing-size"]
    assert "--mixing-size" in flags_in(shown("--algo", "qmix", "--help", "all"))
    assert "Default: relu." in shown("--help", "activation")
    assert "Default: tanh." in shown("--help", "activation", "--algo", "ppo")


def test_an_unknown_topic_is_refused_with_the_nearest():
    with pytest.raises(SettingsError, match="did you mean 'replay'"):
        parse_flags(["--help", "reply"])


def test_the_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "axiomrl.cli.run", "--help", "all"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "tyro" in imported and not imported & {"torch", "gymnasium"}
