# For mjlab's robots. The noise and the entropy are those of its own configs for rsl_rl.
extends: simulator
initial_std: 1
entropy_weight: 0.01
by_algo:
  td3:
    initial_std: 0.2
  fasttd3:
    initial_std: 0.4
