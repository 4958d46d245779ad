extends: base
total_steps: 1e7
num_envs: 512
rollout: 32
hidden: [128, 128]
gae_lambda: 0.9
entropy_weight: 0
std_speed: 1
lr: 1e-3
by_algo:
  appo: &clipped
    epochs: 4
    minibatches: 16
  ppo: *clipped
  dqn: &replayed
    total_steps: 2e6
    num_envs: 64
    rollout: 4
    batch_size: 512
    replay_ratio: 0.015625
    learning_starts: 10_000
    gamma: 0.99
  sac: *replayed
  td3: *replayed
