"""The manual names only what exists, and its commands run."""

import json
import os
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from axiomrl.cli.flags import parse_flags
from axiomrl.config.settings import flag, own_fields
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from tests.running import BIN, ROOT, checkpoint_steps, isolated, weights_of
from tests.surface import current

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHERS_FLAGS = {
    "--help",
    "--no-",
    "--num_workers",
    "--placement",
    "--num-cpus",
    "--address",
    "--generate",
}
OTHERS_FLAGS |= {"--exclude", "--nodes", "--ntasks-per-node", "--block", "--constraint", "--no-deps"}
OTHERS_FLAGS |= {"--only", "--timed-seconds", "--peers", "--minutes", "--shrink", "--probe-size"}
OTHERS_FLAGS |= {flag(name) for algo in BUILT_IN_ALGORITHMS for name in own_fields(algo)}
OTHERS_FLAGS |= {"--no-noisy", "--no-double", "--no-dueling", "--temperature"}
ELSEWHERE = r"cuda:|:6379|mjlab:|isaaclab:|mani_skill:|MiniHack-|lbforaging:|sb3|Corridor-"
SHORT = "--total-steps 12_000"
MAZE = """
import gymnasium as gym


class Maze(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def __init__(self, size=5):
        self.size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.age = 0
        return self.observation_space.low, {}

    def step(self, action):
        self.place, self.age = self.place + int(action), self.age + 1
        arrived = self.place >= self.size
        return self.observation_space.low + self.place, float(arrived), arrived, self.age >= 20, {}


def make():
    return Maze()
"""


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_flags_exist(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    if page.name == "switching.md":  # its first columns are those of other trainers
        text = re.sub(r"(?m)^\|[^|]*\|", "", text)
    ours = {word for line in current() for word in line.split() if word.startswith("--")}
    named = set(re.findall(r"(?<![\w!-])--[a-z][\w-]*", text))
    assert {each for each in named - OTHERS_FLAGS if not ours & {each, each.replace("--no-", "--")}} == set()
    for program, *arguments in commands(page):
        if program == "axiomrl-run" and "--help" not in arguments:
            assert parse_flags(arguments).given()


@pytest.mark.thorough
@pytest.mark.parametrize(
    "page", [each for each in PAGES if each.stem != "tutorial"], ids=lambda page: page.name
)
def test_its_commands_and_programs_run(page, hub):
    """As written, but cut short. Left out are those that need a GPU, other machines or another venv."""
    Path("my_package").mkdir()
    Path("my_package/__init__.py").write_text(
        "import gymnasium\ngymnasium.register('Maze-v0', 'my_package.maze:Maze')"
    )
    for file in ("maze.py", "my_package/maze.py"):
        Path(file).write_text(MAZE)
    scripts = ["from gymnasium.wrappers import TimeLimit\nimport torch\nfrom maze import Maze"]
    for text in blocks(page, "python"):
        if file := re.match(r"# (\w+.py); train with (.*)", text):
            Path(file[1]).write_text(text)
            for flags in file[2].split(", or "):
                train(f"axiomrl-run {flags}")
        else:
            scripts.append(text)
    for words in commands(page):
        if words[0].startswith("axiomrl") and not re.search(ELSEWHERE, line := shlex.join(words)):
            (train if words[0] == "axiomrl-run" else use)(line)
    program = "\n".join(scripts)
    assert len(runs_made_by(shlex.join([sys.executable, "-c", program]))) == program.count("axiomrl.train(")


def train(line):
    """The command must make one run, with the settings that it spells out."""
    if "--help" in line:
        assert run(line).startswith("usage: axiomrl-run")
        return
    # A run that ends before its first update fails. This suits a busy machine, but JAX and Ray need more.
    limit = "" if re.search("pgx:|playground:|--ray", line) else "--max-seconds 20"
    (folder,) = runs_made_by(f"{line} {SHORT} {limit}")
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    for word, value in pairwise(shlex.split(line)):
        if word == "--run-dir":
            assert folder == Path(value)
        elif word in ("--algo", "--env", "--rnn", "--seed", "--population", "--dataset", "--encoder"):
            assert str(stored[word[2:]]).endswith(value)  # a file is stored with its whole path


def runs_made_by(line):
    """Their folders. Each run must have finished with no fault, and saved its last step."""
    before = set(Path().rglob("summary.json"))
    run(line)
    made = set(Path().rglob("summary.json")) - before
    for file in made:
        summary = json.loads(file.read_text())
        assert (summary["status"], summary["restarts"]) == ("finished", 0)
        assert checkpoint_steps(file.parent)[-1] == summary["steps"] > 0
        assert weights_of(file.parent).isfinite().all()
    return [file.parent for file in made]


def use(line):
    """The command must write the file, play the episodes and print the JSON that it asks for."""
    printed, flags = run(line), dict(pairwise(shlex.split(line)))
    if "--output" in flags:
        assert Path(flags["--output"]).stat().st_size > 1000
    if "--json" in line:
        result = json.loads(printed)
        assert result and ("--episodes" not in flags or result["episodes"] == int(flags["--episodes"]))
    elif "--episodes" in flags:
        assert f" {flags['--episodes']} episodes" in printed.replace(",", "")


def run(line):
    places = {"PATH": f"{BIN}:{os.environ['PATH']}", "MINARI_DATASETS_PATH": str(Path("datasets").absolute())}
    command = isolated(*shlex.split(line)) if "--ray" in line else shlex.split(line)
    return subprocess.check_output(command, env=os.environ | places, text=True)
