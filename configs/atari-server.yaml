# Enough envs to fill a GPU.
extends: atari
total_steps: 5e7
num_envs: 512
