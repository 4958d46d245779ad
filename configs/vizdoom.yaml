extends: base
frame_skip: 4
critic: shared
gae_lambda: 0.95
entropy_weight: 0.01
lr: 5e-4
by_algo:
  appo: &clipped
    rollout: 16
    epochs: 1
    minibatches: 8
  ppo: *clipped
