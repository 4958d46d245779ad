extends: base
total_steps: 1e6
critic: shared
rollout: 32
minibatches: 4
gae_lambda: 0.95
entropy_weight: 0.01
