# For an env of no known family. The settings' own defaults suit appo and ppo.
by_algo:
  impala: &one_pass  # without a clipped objective, a batch is safe to use only once
    epochs: 1
    minibatches: 4
    gae_lambda: 1
    entropy_weight: 0.003
    lr: 2e-3
  a2c: *one_pass
