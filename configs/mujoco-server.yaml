# Enough envs to fill a GPU.
extends: mujoco-long
num_envs: 512
rollout: 16
by_algo:
  flashsac:  # as in the paper
    total_steps: 5e7
    num_envs: 1024
    rollout: 4
    batch_size: 2048
    replay_ratio: 0.001953125  # two gradient steps for each step of all envs
    replay_size: 1e7
    n_step: 3
