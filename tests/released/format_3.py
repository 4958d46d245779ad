"""The runs in tests/fixtures/format-3-inputs, whose inputs a new run would read in another way.

The first release made `flags` with `python -m tests.released.format_3 FOLDER`. The release of format 4 then
made `flags-resumed` from it with the same command. Never change them.
"""

import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import axiomrl

SETTINGS = {"env": "tests.released.format_3:Lamps", "serial": True, "device": "cpu", "num_envs": 4}
SETTINGS |= {"rollout": 8, "hidden": 4, "minibatches": 2, "keep_checkpoints": 1, "config": "default"}


class Lamps(gym.Env):
    """Each action pays its number. Its mask, which the first release did not read, forbids the best."""

    observation_space = gym.spaces.MultiBinary(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.int8([0, 0]), {}

    def step(self, action):
        self.age += 1
        return np.int8([self.age % 2, self.age == 3]), float(action), self.age == 5, False, {}

    def action_masks(self):
        return np.array([True, False])


def values(run):
    return [axiomrl.load(run).value(np.int8(lamps)) for lamps in ([0, 0], [1, 0], [1, 1])]


if __name__ == "__main__":
    folder = Path(sys.argv[1], "flags")
    if is_resumed := folder.exists():
        folder = shutil.copytree(folder, folder.with_name("flags-resumed"))
    axiomrl.train(**SETTINGS, total_steps=800 if is_resumed else 600, lr=0.05, run_dir=folder)
    for spare in [*folder.glob("events.*"), *folder.glob("checkpoints/best.pt"), folder / ".lock"]:
        spare.unlink()
    (folder / "values.json").write_text(json.dumps(values(folder)) + "\n")
