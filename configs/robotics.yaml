# For goals that are reached within about 50 steps. Positions vary by centimetres, so they are normalised.
extends: base
total_steps: 1e6
gamma: 0.95
normalize_obs: true
