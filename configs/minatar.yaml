extends: base
total_steps: 2e7
num_envs: 512
rollout: 64
encoder: minatar
critic: shared
normalize_obs: false
gae_lambda: 0.95
entropy_weight: 0.03
lr: 3e-3
by_algo:
  appo: &clipped
    epochs: 2
    minibatches: 32
  ppo: *clipped
  dqn:
    total_steps: 5e6
    num_envs: 128
    rollout: 4
    batch_size: 256
    replay_ratio: 0.015625
    replay_size: 200_000
    n_step: 3
    lr: 5e-4
  rainbow:
    num_envs: 64
    batch_size: 128
    replay_ratio: 0.03125
    target_rate: 0.02
    value_limit: 100
  pqn:
    total_steps: 1e7
    num_envs: 128
    rollout: 32
    minibatches: 16
    gae_lambda: 0.65
    final_exploration: 0.05
    lr: 1e-3
