extends: default
total_steps: 2e7
num_envs: 512
rollout: 32
encoder: minatar
critic: shared
normalize_obs: false
gae_lambda: 0.9
entropy_weight: 0.01
lr: 2e-3
by_algo:
  appo: &clipped
    epochs: 2
    minibatches: 16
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
