extends: mjlab
total_steps: 6_553_600
num_envs: 1024
hidden: [64, 64]
