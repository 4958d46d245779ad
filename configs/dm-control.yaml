extends: base
total_steps: 1e7
num_envs: 256
rollout: 32
hidden: [128, 128]
activation: elu
gamma: 0.995
gae_lambda: 0.95
entropy_weight: 0.025  # with less, exploration can die out, and a solved task be unlearned
initial_std: 1
std_speed: 1
lr: 1e-3
by_algo:
  appo: &clipped
    optimizer: auto
    epochs: 2
    minibatches: 8
  ppo: *clipped
  sac: &replayed
    total_steps: 2e6
    num_envs: 128
    rollout: 4
    batch_size: 512
    replay_ratio: 0.03125
    learning_starts: 10_000
    gamma: 0.99
    n_step: 3
  td3:
    <<: *replayed
    initial_std: 0.2
  flashsac:
    total_steps: 500_000
    batch_size: 256
    hidden: [32, 32]
    critic_hidden: [64, 64]
    lr: 2e-3
  fasttd3:
    activation: relu
    initial_std: 0.4
    normalize_obs: true
