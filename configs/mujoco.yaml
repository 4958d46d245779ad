extends: default
total_steps: 1e6
entropy_weight: 0
initial_std: 0.6
by_algo:
  appo: &clipped
    rollout: 32
    epochs: 4
    minibatches: 4
    lr: 1e-3
  ppo: *clipped
