# Every step costs 1, so random actions are expensive, and advantages need not look far ahead.
extends: base
by_algo:
  appo: &clipped
    rollout: 32
    epochs: 3
    minibatches: 4
    gae_lambda: 0.9
    entropy_weight: 0
    lr: 2e-3
  ppo: *clipped
  dqn:
    n_step: 3
    replay_size: 100_000
    exploration_share: 0.3
    normalize_obs: false
  pqn:
    num_envs: 32
    minibatches: 4
    hidden: [64, 64]
    gae_lambda: 0.9
    exploration_share: 0.12
    lr: 2e-3
