# For thousands of envs on a GPU, with the settings that are usual for a legged robot.
extends: base
total_steps: 1e8
num_envs: 4096
rollout: 24
hidden: [512, 256, 128]
activation: elu
gae_lambda: 0.95
entropy_weight: 0.005
std_speed: 1
by_algo:
  appo: &clipped
    epochs: 5
    minibatches: 4
    lr_schedule: kl
  ppo: *clipped
  dqn: &replayed  # a few large gradient steps for each step of all envs
    rollout: 4
    batch_size: 8192
    replay_ratio: 0.001
    replay_size: 4e6
    learning_starts: 50_000
    lr: 3e-4
  sac: *replayed
  td3: *replayed
  flashsac:  # as in the paper
    total_steps: 5e7
    num_envs: 1024
    rollout: 4
    batch_size: 2048
    replay_ratio: 0.001953125  # two gradient steps for each step of all envs
    replay_size: 1e7
    n_step: 3
    hidden: [128, 128]
    critic_hidden: [256, 256]
    target_rate: 0.01
    learning_starts: 10_000
    lr: 3e-4..1.5e-4
