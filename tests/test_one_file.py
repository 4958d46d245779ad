"""An algorithm or an env family takes one new file, and no change to any other."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.running import ROOT, latest_checkpoint

ALGORITHM = """
from torch import nn

from axiomrl.algorithms.dqn import DQN
from axiomrl.models.action_values import QPolicy


class Deeper(QPolicy):
    kind = "deeper"

    def __init__(self, layout, settings):
        super().__init__(layout, settings)
        self.head.dueling = nn.Sequential(nn.Linear(self.actor.size, 5), nn.Tanh(), nn.Linear(5, 3))


class DEEP(DQN):
    network = Deeper
"""
FAMILY = """
import gymnasium as gym

import axiomrl


class Echo(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, wage):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        return self.cue, self.wage * float(action == self.cue), True, False, {}


class Echoes(axiomrl.EnvFamily):
    def matches(self):
        return self.module == "echoes"

    def load(self):
        pass

    def can_loop(self):
        return True

    def can_vectorize(self):
        return False

    def make(self):
        return Echo(wage=int(self.name))
"""
SCRIPT = """
import axiomrl

quick = {"total_steps": 600, "learning_starts": 100, "replay_ratio": 0.25, "hidden": 16, "lr": 0.03}
agent = axiomrl.load(axiomrl.train(algo="deep", env="echoes:3", serial=True, run_dir="run", **quick).dir)
print(agent.act(0), agent.act(1), agent.value(0), agent.value(1))
"""


@pytest.mark.thorough
def test_a_new_algorithm_with_its_own_network_trains_on_a_new_family():
    for package in ("axiomrl", "axiomrl_ext"):
        shutil.copytree(ROOT / package, package)
    Path("axiomrl/algorithms/deep.py").write_text(ALGORITHM)
    Path("axiomrl_ext/families/echoes.py").write_text(FAMILY)
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONPATH": "."})
    assert list(map(float, printed.split())) == pytest.approx([0, 1, 3, 3], abs=0.1)
    assert latest_checkpoint("run")["algorithms"][0]["policy"]["head.dueling.2.weight"].shape == (3, 5)
