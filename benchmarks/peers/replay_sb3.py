"""Trains Stable-Baselines3's DQN or SAC on AxiomRL's settings: replay_sb3.py JSON TORCH_THREADS EPISODES.

It prints the steps a second once learning has begun, and the greedy return over that many episodes.
"""

import json
import sys
import time
from types import SimpleNamespace

import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.workload import print_rate


class Clock(BaseCallback):
    def __init__(self, seconds, first_step):
        super().__init__()
        self.marks, self.seconds, self.first_step = [], seconds or float("inf"), first_step

    def _on_step(self):
        return not self.marks or time.time() - self.marks[0][0] < self.seconds

    def _on_rollout_start(self):
        if self.num_timesteps > self.first_step:
            self.marks.append((time.time(), self.num_timesteps))


def shared_options(ours):
    """The arguments that SB3 and SBX both take."""
    assert (ours.activation, ours.normalize_obs, ours.prioritized) == ("relu", False, False)
    own = {"dqn": {"exploration_fraction": ours.exploration_share}, "sac": {"tau": ours.target_rate}}
    return dict(
        seed=ours.seed,
        learning_rate=(lambda left: ours.lr * left) if ours.lr_schedule == "linear" else ours.lr,
        buffer_size=ours.replay_size, learning_starts=ours.learning_starts, batch_size=ours.batch_size,
        gamma=ours.gamma, n_steps=ours.n_step, policy_kwargs={"net_arch": ours.hidden},
        train_freq=ours.rollout, gradient_steps=round(ours.rollout * ours.num_envs * ours.replay_ratio),
        **own[ours.algo],
    )  # fmt: skip


def main():
    ours, episodes = SimpleNamespace(**json.loads(sys.argv[1])), int(sys.argv[3])
    torch.set_num_threads(int(sys.argv[2]))
    envs = make_vec_env(ours.env, ours.num_envs, ours.seed)
    model = {"dqn": DQN, "sac": SAC}[ours.algo]("MlpPolicy", envs, **shared_options(ours))
    clock = Clock(ours.max_seconds, ours.learning_starts)
    model.learn(ours.total_steps, callback=clock)
    result = {}
    if episodes:
        result["greedy"] = float(evaluate_policy(model, make_vec_env(ours.env, 10, 10_000), episodes)[0])
    print_rate(clock.marks, **result)


if __name__ == "__main__":
    main()
