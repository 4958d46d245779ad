extends: base
total_steps: 1e6
gamma: 0.999  # with a shorter horizon, the lander hovers
gae_lambda: 0.98
entropy_weight: 0.005
by_algo:
  appo: &clipped
    rollout: 64
    epochs: 4
    minibatches: 16
    clip: 0.3
    lr: 1.5e-3
  ppo: *clipped
  cql:
    total_steps: 5e6
    gamma: 0.99
