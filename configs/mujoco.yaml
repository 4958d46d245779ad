extends: default
total_steps: 1e6
rollout: 32
gamma: 0.995  # at 0.99, the walkers learn to lunge and fall
gae_lambda: 0.97
entropy_weight: 0
initial_std: 0.6
std_speed: 1
lr: 6e-4
by_algo:
  appo:
    epochs: 4
    minibatches: 8
    clip: 0.25
  ppo:
    epochs: 5
    minibatches: 8
    clip: 0.25
    lr: 1e-3
