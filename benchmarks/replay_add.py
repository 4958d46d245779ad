"""Prints how long DQN takes to store a batch of many envs. It also runs on the code of the releases."""

import json
from statistics import median
from time import perf_counter

import torch
from gymnasium import spaces

from axiomrl.algorithms import DQN
from axiomrl.config.settings import Config
from axiomrl.models.policy import Layout  # every release has it there

ENVS, OBSERVED, ROLLOUTS, BATCHES = 4096, 48, (1, 8, 24), 10


def seconds_to_add(rollout: int) -> float:
    """The median over batches that go on from each other, once the replay is full."""
    rows = rollout + 1
    config = Config(algo="dqn", learning_starts=10**12, normalize_obs=False, replay_size=4 * ENVS * rows)
    layout = Layout.of(spaces.Box(-9, 9, (OBSERVED,)), spaces.Discrete(4), {})
    dqn, times = DQN(DQN.network(layout, config), config), []
    observation, final = torch.randn(rows, ENVS, OBSERVED), torch.rand(rows, ENVS) < 0.01
    observation[-1], final[-1] = observation[0], final[0]
    batch = {"observation": observation, "final": final, "terminated": final, "valid": ~final}
    batch |= {"action": torch.zeros(rows, ENVS, 1), "reward": torch.ones(rows, ENVS)}
    for _ in range(BATCHES):
        started = perf_counter()
        dqn.update(batch | {"column": torch.arange(ENVS)[None]}, 0)
        times.append(perf_counter() - started)
    return median(times[BATCHES // 2 :])


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({rollout: ENVS * rollout / seconds_to_add(rollout) for rollout in ROLLOUTS}))
