"""The manual's lists agree with the code, and its example of an algorithm learns."""

import ast
import re
from pathlib import Path

import pytest

import axiomrl
from axiomrl.config.settings import ModelSettings, flag, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from tests.running import ROOT
from tests.test_manual import blocks

# Text in capitals that stands in the same files as the variables: SLURM's states, and variables' values.
NOT_VARIABLES = {"FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "CANCELLED"}
NOT_VARIABLES |= {"UNKNOWN", "COMPLETED", "PREEMPTED", "PASSIVE"}


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#|\Z)", (ROOT / "docs" / page).read_text())[1]


def table(text):
    """The cells of each row, below the header."""
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("|")][2:]


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def test_the_manual_lists_the_settings_that_a_resume_refuses():
    rows = {
        owner.strip(" `"): flags_in(flags)
        for owner, flags in table(section("operations.md", "What a resume refuses"))
    }
    lifelong = set(having(Trait.LIFELONG))
    assert lifelong > ModelSettings.model_fields.keys()
    assert rows.pop("the network") == set()
    general = rows.pop("the run") | rows.pop("the env")
    assert general == set(map(flag, lifelong - ModelSettings.model_fields.keys()))
    own = {algo: set(having(Trait.LIFELONG, algo=algo)) - lifelong for algo in BUILT_IN_ALGORITHMS}
    assert rows == {algo: set(map(flag, names)) for algo, names in own.items() if names}


def test_the_manual_lists_the_settings_that_make_up_the_task():
    assert flags_in(section("operations.md", "The task")) == set(map(flag, having(Trait.CHANGES_TASK)))


def test_the_manual_lists_the_environment_variables():
    """A name often reaches os.environ through a constant, so any text in capitals in such a file counts."""
    sources = (file.read_text() for package in ROOT.glob("axiomrl*") for file in package.rglob("*.py"))
    in_code = {
        node.value
        for source in sources
        if re.search("environ|getenv|putenv", source, re.IGNORECASE)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and re.fullmatch("[A-Z][A-Z0-9_]{4,}", str(node.value))
    }
    listed = {
        name
        for verb in ("reads", "sets")
        for names, *_ in table(section("variables.md", f"Variables that AxiomRL {verb}"))
        for name in re.findall(r"\w+", names)
    }
    assert listed == in_code - NOT_VARIABLES


@pytest.mark.thorough
def test_the_manuals_replay_algorithm_learns_cartpole():
    (text,) = (block for block in blocks(ROOT / "docs/python.md", "python") if "class SoftQ" in block)
    Path("soft_q.py").write_text(text)
    run = axiomrl.train(algo="soft_q.py:SoftQ", env="CartPole-v1", total_steps=150_000, serial=True)
    assert axiomrl.evaluate(run, episodes=20)["mean_return"] >= 475  # Gymnasium's threshold
