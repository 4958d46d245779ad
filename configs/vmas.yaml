extends: default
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
