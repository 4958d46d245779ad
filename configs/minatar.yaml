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
