extends: default
total_steps: 5e6
frame_skip: 4
critic: shared
reward_clip: 1
gae_lambda: 0.95
entropy_weight: 0.01
lr: 5e-4
by_algo:
  appo: &clipped  # a fresh frame costs no more than a second pass over an old one
    rollout: 16
    epochs: 1
    minibatches: 8
  ppo: *clipped
