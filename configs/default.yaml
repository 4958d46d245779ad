# For an env of no known family.
extends: base
by_algo:
  appo:
    activation: relu  # with tanh, Pendulum is learned slowly
    gae_lambda: 0.98
  sac: &any_units  # an unknown env's observations may have any offset and size
    normalize_obs: true
  td3: *any_units
with_rnn:
  dqn:
    hidden: [64]  # the core is a further layer
    batch_size: 256  # 16 sequences; the steps of one are much alike
    replay_ratio: 0.03125
  sac: &more_steps  # what the observations hide takes more of them to learn
    total_steps: 40_000
    replay_ratio: 0.5
  td3: *more_steps
