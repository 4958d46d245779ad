"""The runs in tests/fixtures/second-release, which cover what format 5 stores in another way.

The release of format 4 made them with `python -m tests.released.format_4 FOLDER`. Never change them.
"""

import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import axiomrl
from tests.released.program import REPLAY, SMALL


class Stock(gym.Env):
    """Shows float64, and pays thousands. It takes an order of int16 with no upper bound, or else a choice."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, orders=True):
        self.action_space = gym.spaces.Box(0, np.inf, (1,), np.int16) if orders else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.np_random.normal(size=2), {}

    def step(self, action):
        self.age += 1
        return self.np_random.normal(size=2), 1000.0 + int(np.sum(action)), self.age == 5, False, {}


ORDERS = {"env": "tests.released.format_4:Stock"}
CHOICES = ORDERS | {"env_kwargs": {"orders": False}}
RUNS = {
    "appo": ORDERS | {"history": 2},
    "pqn": CHOICES | {"algo": "pqn"},
    "rainbow": REPLAY | CHOICES | {"algo": "rainbow", "atoms": 11},
    "even-atoms": REPLAY | CHOICES | {"algo": "rainbow", "atoms": 11, "even_atoms": True},
    "sac": REPLAY | ORDERS | {"algo": "sac", "normalize_obs": True},
    "fasttd3": REPLAY | {"algo": "fasttd3", "env": "Pendulum-v1", "atoms": 11},
    "self-play": {"env": "tests.toy_games:Duel", "self_play": True, "keep_opponents": 2},
}


def answers(run):
    """What the run's agent makes of one observation, and its return in the env."""
    agent = axiomrl.load(run)
    (part,) = agent.policy.layout.observations
    observation = np.ones(part.frame, part.dtype)
    value, action = agent.value(observation), np.ravel(agent.act(observation)).tolist()
    return [value, *action, axiomrl.evaluate(run, 1, trust_code=True)["mean_return"]]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, settings in RUNS.items():
        run = axiomrl.train(**SMALL | settings, run_dir=folder / name)
        shutil.rmtree(run.dir / "code", ignore_errors=True)
        for pattern in ("events.*", ".lock", "provenance.jsonl", "checkpoints/best.pt"):
            for spare in run.dir.glob(pattern):
                spare.unlink()
    (folder / "answers.json").write_text(
        json.dumps({name: answers(folder / name) for name in RUNS}, indent=1)
    )
