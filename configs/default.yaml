# For an env of no known family.
extends: base
by_algo:
  appo:
    optimizer: auto
    gae_lambda: 0.95
