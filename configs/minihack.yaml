# The network reads the 9 x 9 cells around the agent, the status line, and the message, which shows prompts.
extends: base
total_steps: 1e6
obs_keys: [glyphs_crop, blstats, message]
embed_keys: [glyphs_crop]
num_envs: 32
critic: shared
rollout: 32
minibatches: 4
gae_lambda: 0.95
activation: relu
