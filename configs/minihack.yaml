# The network reads the 9 x 9 cells around the agent, the status line, and the message, which shows prompts.
extends: base
total_steps: 1e6
obs_keys: [glyphs_crop, blstats, message]
embed_keys: [glyphs_crop]
critic: shared
rollout: 32
gae_lambda: 0.95
activation: relu
