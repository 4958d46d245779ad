# For an env of no known family.
extends: base
by_algo:
  appo:
    optimizer: muon
    gae_lambda: 0.95
