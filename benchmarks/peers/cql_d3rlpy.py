"""Trains d3rlpy's CQL with its own settings: cql_d3rlpy.py ENV DATASET.npz SAMPLES SEED EPISODES.

It prints the greedy return over that many episodes.
"""

import json
import sys

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler


def main():
    env, file = gym.make(sys.argv[1]), np.load(sys.argv[2])
    samples, seed, episodes = map(int, sys.argv[3:])
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    data = d3rlpy.dataset.MDPDataset(*(file[name] for name in names))
    scaled = {"observation_scaler": StandardObservationScaler()}
    if isinstance(env.action_space, gym.spaces.Discrete):
        config = d3rlpy.algos.DiscreteCQLConfig(**scaled)
    else:
        config = d3rlpy.algos.CQLConfig(**scaled, action_scaler=MinMaxActionScaler())
    cql, steps = config.create(), samples // config.batch_size
    cql.fit(data, steps, steps, show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory())
    env.reset(seed=10_000)
    print(
        json.dumps({"greedy": float(d3rlpy.metrics.evaluate_qlearning_with_environment(cql, env, episodes))})
    )


if __name__ == "__main__":
    main()
