# Isaac Lab's configs for rsl_rl start from this noise. No run of Isaac Lab has tried this preset.
extends: simulator
initial_std: 1
by_algo:
  td3:
    initial_std: 0.2
  fasttd3:
    initial_std: 0.4
