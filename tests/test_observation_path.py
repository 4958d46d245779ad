"""docs/architecture.md names, in order, every file that handles an observation on its way to a gradient."""

import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from tests.running import ROOT, train_serially

WIDTH = 37  # which no other array has
NOT_ROWS = (64, 2)  # the first sizes of a layer's weight, and of the normaliser's two largest values


class Wide(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (WIDTH,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        Tracer.started = True
        return self.observation_space.sample(), 0.0, False, False, {}


def holds_observations(value):
    value = getattr(value, "tensors", value)
    if isinstance(value, dict | list | tuple):
        return any(map(holds_observations, value.values() if isinstance(value, dict) else value))
    is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 1
    return is_array and value.shape[-1] == WIDTH and value.shape[0] not in NOT_ROWS


class Tracer:
    """Notes each of our files in which a variable holds observations, apart from those that act on them."""

    started = False

    def __init__(self):
        self.files, self.acting = [], 0

    def __call__(self, frame, event, argument):
        file = Path(frame.f_code.co_filename)
        if not file.is_relative_to(ROOT / "axiomrl"):
            return None
        if frame.f_code.co_qualname == "Inference.serve":
            self.acting += {"call": 1, "return": -1}.get(event, 0)
        name = str(file.relative_to(ROOT / "axiomrl"))
        if self.started and not self.acting and name not in self.files:
            held = [
                each for key, each in frame.f_locals.items() if key != "self" or name == "device/staging.py"
            ]
            self.files += [name] * any(map(holds_observations, held))
        return self


def test_at_most_13_files_handle_an_observation_between_the_env_and_its_gradient():
    section = (ROOT / "docs/architecture.md").read_text().split("## From an observation")[1].split("\n## ")[0]
    named = re.findall(r"(?m)^\| \d+ \| `(.*?)`", section)
    outside, Tracer.started = sys.gettrace(), False
    sys.settrace(tracer := Tracer())
    try:
        train_serially(env=Wide, total_steps=1, rollout=4, minibatches=2)
    finally:
        sys.settrace(outside)
    assert tracer.files == named and len(named) <= 13
