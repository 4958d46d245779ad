extends: base
total_steps: 3e5
rollout: 32
gamma: 1
gae_lambda: 0.8
hidden: [128, 128]
activation: relu
critic: shared
normalize_obs: false
entropy_weight: 0.2  # a draw must be held after any opening, not only after the best
lr: 3e-3
