# The initial noise is that of Isaac Lab's configs for rsl_rl. This preset has never run with Isaac Lab.
extends: simulator
initial_std: 1
by_algo:
  td3:
    initial_std: 0.2
  fasttd3:
    initial_std: 0.4
