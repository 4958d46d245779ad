# Episodes last 25 steps.
extends: default
total_steps: 1.5e6
num_envs: 32
rollout: 26
gamma: 0.9
gae_lambda: 0.8
hidden: [128, 128]
activation: relu
lr: 2e-3
by_algo:
  appo: &clipped
    epochs: 4
    minibatches: 4
  ppo: *clipped
