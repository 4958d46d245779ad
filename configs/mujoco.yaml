extends: base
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
    optimizer: auto
    activation: relu
    layer_norm: true  # the largest gain among the settings tried
    gamma: 0.997
    gae_lambda: 0.95  # with less, Swimmer learns slowly
    lr: 7e-4
    std_speed: 0.7  # at 1, the noise can shrink before a hop is found, and Hopper then stands still
    epochs: 6
    recompute_every: 3
    minibatches: 8
    clip: 0.25
  ppo:
    epochs: 5
    minibatches: 8
    clip: 0.25
    lr: 1e-3
  sac: &replayed  # a quarter of the papers' cost for each step; mujoco-long has their settings
    num_envs: 4
    rollout: 8
    batch_size: 256
    learning_starts: 5000
    replay_ratio: 0.5
    gamma: 0.99
    hidden: [128, 128]
    lr: 1e-3
  td3:
    <<: *replayed
    initial_std: 0.1
  bc:
    total_steps: 5e6
    lr: 1e-3
  iql:
    total_steps: 1e7
    gamma: 0.99
    lr: 5e-4
  cql:
    total_steps: 1e7
    gamma: 0.99
    lr: 5e-4
  crossq:
    batch_size: 128
    replay_ratio: 1
    critic_hidden: [256, 256]
  flashsac:  # sized for a CPU; mujoco-long has the paper's settings
    total_steps: 100_000
    batch_size: 128
    replay_ratio: 1
    hidden: [32, 32]
    critic_hidden: [64, 64]
    lr: 2e-3
  fasttd3:
    num_envs: 64
    rollout: 4
    batch_size: 512
    replay_ratio: 0.0625
    initial_std: 0.4
    normalize_obs: true
  dagger:
    total_steps: 200_000
    rollout: 16
    initial_std: 0.1
    lr: 2e-3
with_dataset:  # at a gamma of 0.99, a lunge and a fall are worth more than a dataset's long, slow episodes
  sac: &far_sighted
    gamma: 0.997
    n_step: 5
    target_rate: 0.02
    normalize_obs: true
  td3: *far_sighted
