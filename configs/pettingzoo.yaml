extends: base
total_steps: 1e6
num_envs: 32
gae_lambda: 0.95
