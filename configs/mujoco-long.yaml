# For runs of ten million steps: larger batches and gentler updates.
extends: mujoco
total_steps: 1e7
rollout: 64
gamma: 0.99
gae_lambda: 0.95
initial_std: 0.5
lr: 5e-4
by_algo:
  appo: &clipped
    epochs: 3
    minibatches: 4
    clip: 0.2
  ppo: *clipped
