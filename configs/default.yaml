# For an env of no known family.
extends: base
by_algo:
  appo:
    activation: relu  # with tanh, Pendulum is learned slowly
    gae_lambda: 0.98
