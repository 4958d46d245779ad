# For an env of no known family.
extends: base
by_algo:
  appo:
    activation: relu  # with tanh, Pendulum is learned slowly
    gae_lambda: 0.98
  sac: &any_units  # an unknown env's observations may have any offset and size
    normalize_obs: true
  td3: *any_units
