"""Trains Stable-Baselines3's PPO on RL Zoo's settings: score_sb3.py ENV SEED SCORE FILE.

It makes FILE when the last 100 episodes reach the score.
"""

import sys
from pathlib import Path
from statistics import fmean

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

WIDE = dict(log_std_init=-2, ortho_init=False, activation_fn=nn.ReLU, net_arch=[256, 256])
ZOO = {
    "CartPole-v1": dict(
        n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left,
    ),
    "HalfCheetah-v4": dict(
        n_steps=512, batch_size=64, gae_lambda=0.92, gamma=0.98, n_epochs=20, learning_rate=2.0633e-05,
        clip_range=0.1, ent_coef=0.000401762, max_grad_norm=0.8, vf_coef=0.58096, policy_kwargs=WIDE,
    ),
    "Hopper-v4": dict(
        n_steps=512, batch_size=32, gae_lambda=0.99, gamma=0.999, n_epochs=5, learning_rate=9.80828e-05,
        clip_range=0.2, ent_coef=0.00229519, max_grad_norm=0.7, vf_coef=0.835671, policy_kwargs=WIDE,
    ),
}  # fmt: skip


class Referee(BaseCallback):
    def _on_step(self):
        return True

    def _on_rollout_end(self):
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        if returns and fmean(returns) >= float(sys.argv[3]):
            Path(sys.argv[4]).touch()


def main():
    name, seed = sys.argv[1], int(sys.argv[2])
    if name == "CartPole-v1":
        env, steps = make_vec_env(name, 8, seed), 100_000
    else:
        env, steps = VecNormalize(make_vec_env(name, 1, seed), gamma=ZOO[name]["gamma"]), 1_000_000
    PPO("MlpPolicy", env, seed=seed, **ZOO[name]).learn(steps, callback=Referee())


if __name__ == "__main__":
    main()
