extends: default
total_steps: 1e6
critic: shared
entropy_weight: 0.01
