extends: base
total_steps: 5e6
frame_skip: 4
frame_stack: 4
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
  dqn:  # after Hessel et al. 2018, at twice the batch and a quarter of the gradient steps
    total_steps: 1e7
    rollout: 4
    batch_size: 64
    replay_size: 1e6
    learning_starts: 20_000
    n_step: 3
    prioritized: true
    target_rate: 0.002
    exploration_share: 0.05
    final_exploration: 0.01
    normalize_obs: false
    lr: 1e-4
    lr_schedule: constant
