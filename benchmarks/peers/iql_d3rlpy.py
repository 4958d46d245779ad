"""Trains d3rlpy's IQL, with its own settings, on as many samples as ours: iql_d3rlpy.py JSON EPISODES.

It prints the greedy return over that many episodes.
"""

import json
import sys
from types import SimpleNamespace

import d3rlpy
import gymnasium as gym
import minari
import numpy as np
import torch
from d3rlpy.dataset import Episode, create_infinite_replay_buffer
from d3rlpy.optimizers import AdamFactory, CosineAnnealingLRFactory
from d3rlpy.preprocessing import ReturnBasedRewardScaler, StandardObservationScaler


def as_episode(stored):
    rows = (stored.observations[:-1], stored.actions, stored.rewards[:, None])
    return Episode(*(each.astype(np.float32) for each in rows), bool(stored.terminations[-1]))


def main():
    ours = SimpleNamespace(**json.loads(sys.argv[1]))
    torch.set_num_threads(1)
    d3rlpy.seed(ours.seed)
    data = create_infinite_replay_buffer([as_episode(each) for each in minari.load_dataset(ours.dataset)])
    steps = ours.total_steps // d3rlpy.algos.IQLConfig.batch_size
    iql = d3rlpy.algos.IQLConfig(  # scaled and scheduled as in the paper
        observation_scaler=StandardObservationScaler(),
        reward_scaler=ReturnBasedRewardScaler(multiplier=1000.0),
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(T_max=steps)),
    ).create()
    iql.fit(data, steps, steps, show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory())
    env = gym.make(ours.env)
    env.reset(seed=10_000)
    greedy = d3rlpy.metrics.evaluate_qlearning_with_environment(iql, env, int(sys.argv[2]))
    print(json.dumps({"greedy": float(greedy)}))


if __name__ == "__main__":
    main()
