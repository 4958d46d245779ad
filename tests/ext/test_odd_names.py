"""A name in a run is shown as it is spelled, and never steers a terminal or a plot."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import axiomrl
from tests.commands import axiomrl_command
from tests.running import train_serially

NAME = "cost $\\frac$ \x1b[2J"
SHOWN = r"cost $\frac$ \x1b[2J"


def test_dollars_and_escapes_are_spelled_out(capsys):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    train_serially(label=NAME, total_steps=1, callbacks=lambda run, _: run.log(**{NAME: 1}))
    axiomrl.plot("run", "curve.svg", metric=NAME, ax=figure.add_subplot())
    assert ElementTree.parse("curve.svg") and "\x1b" not in Path("curve.svg").read_text()
    assert figure.axes[0].get_ylabel() == SHOWN
    axiomrl_command("compare", "run", "--metric", NAME)
    axiomrl_command("eval", ".", "--episodes", 1)
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and printed.count(SHOWN) == 3
