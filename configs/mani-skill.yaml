# Near the settings of ManiSkill's own PPO example. No run of ManiSkill has tried this preset.
extends: simulator
total_steps: 1e7
num_envs: 512
hidden: [256, 256, 256]
activation: tanh
gamma: 0.8  # for tasks of 50 steps with dense rewards
gae_lambda: 0.9
entropy_weight: 0
by_algo:
  appo: &clipped
    rollout: 50  # a whole episode, since the envs run in step
    epochs: 4
    minibatches: 32
    lr: 3e-4
    lr_schedule: constant
  ppo: *clipped
