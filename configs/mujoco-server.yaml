# Enough envs to fill a GPU.
extends: mujoco-long
num_envs: 512
rollout: 16
