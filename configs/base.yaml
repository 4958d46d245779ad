# What every preset starts from. The settings' own defaults suit appo and ppo.
optimizer: adam  # so that a named preset does not keep the family's
by_algo:
  impala: &one_pass  # without a clipped objective, a batch is safe to use only once
    epochs: 1
    minibatches: 4
    gae_lambda: 1
    entropy_weight: 0.003
    lr: 2e-3
  a2c: *one_pass
  dqn:
    num_envs: 16
    rollout: 16
    batch_size: 128
    replay_ratio: 0.0625
    replay_size: 500_000  # a replay that drops its early failures lets the policy make them again
    learning_starts: 5000
    n_step: 10
    target_rate: 0.005
    hidden: [128, 128]
    activation: relu
    max_grad_norm: 1000  # clipping would discount a rare large reward
  rainbow:
    prioritized: true
    n_step: 3
    target_rate: 0.02
  pqn:
    num_envs: 64
    rollout: 32
    epochs: 2
    minibatches: 8
    hidden: [128, 128]
    activation: relu
    layer_norm: true
    gae_lambda: 0.95
    exploration_share: 0.1
    lr: 1e-3
    max_grad_norm: 10
  dagger:
    rollout: 16
    epochs: 4
    initial_std: 0.1
    lr: 2e-3
  sac: &continuous
    total_steps: 20_000
    num_envs: 4
    rollout: 8
    batch_size: 128
    gamma: 0.98
    hidden: [64, 64]
    activation: relu
    normalize_obs: false
    lr: 2e-3
    lr_schedule: constant
    max_grad_norm: 1000
  td3:
    <<: *continuous
    initial_std: 0.1
  crossq:
    critic_hidden: [128, 128]
  flashsac:
    hidden: [32, 32]
    critic_hidden: [48, 48]
    target_rate: 0.05  # the paper's 0.01 is too slow for a run of 100,000 steps or less
    lr_schedule: linear
  fasttd3:
    total_steps: 300_000
    num_envs: 64
    rollout: 4
    batch_size: 512
    replay_ratio: 0.03125
    learning_starts: 5000
    hidden: [128, 128]
    initial_std: 0.4
    target_noise: 0.001
    target_rate: 0.1
    lr: 1e-3
  bc: &offline
    total_steps: 5e6
    batch_size: 256
    hidden: [128, 128]
    activation: relu
    std_speed: 1
    max_grad_norm: 1000
  iql:
    <<: *offline
    total_steps: 1e7
    lr: 5e-4
  cql:
    <<: *offline
    total_steps: 2e6
    lr: 1e-3
    target_rate: 0.03
    critic_layer_norm: true  # without it, the values of Box actions can run away
with_dataset:  # as in RLPD: a layer norm keeps the values of actions that no data have within reason
  sac: &with_data
    critic_layer_norm: true
    learning_starts: 1000
  td3: *with_data
with_init_from:
  sac: &trained_actor  # the critics first learn what that actor's own steps are worth
    actor_warmup: 2000
  td3: *trained_actor
with_rnn:  # a sequence from a replay is as long as a rollout, after its burn-in
  dqn:
    rollout: 16
    layer_norm: true  # or large values drive the core into saturation
  sac: &sequences
    rollout: 16
  td3: *sequences
  bc:
    rollout: 32
    batch_size: 512
