"""An algorithm or an env family takes one new file, and no change to any other."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.running import ROOT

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


class Poles(axiomrl.EnvFamily):
    def matches(self):
        return self.module == "poles"

    def load(self):
        pass

    def can_loop(self):
        return True

    def can_vectorize(self):
        return False

    def make(self):
        return gym.make("CartPole-v1", max_episode_steps=int(self.name))
"""
SCRIPT = """
import axiomrl

run = axiomrl.train(algo="deep", env="poles:3", total_steps=600, learning_starts=100, serial=True)
print(run.episode_return, run.gradient_steps > 0, axiomrl.load(run.dir).act([0, 0, 0, 0]) in (0, 1))
"""


def test_a_new_algorithm_with_its_own_network_trains_on_a_new_family():
    for package in ("axiomrl", "axiomrl_ext"):
        shutil.copytree(ROOT / package, package)
    Path("axiomrl/algorithms/deep.py").write_text(ALGORITHM)
    Path("axiomrl_ext/families/poles.py").write_text(FAMILY)
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONPATH": "."})
    assert printed.split() == [b"3.0", b"True", b"True"]
