# NLE has no cropped view, so the network reads the whole map.
extends: minihack
total_steps: 1e7
obs_keys: [glyphs, blstats, message]
embed_keys: [glyphs]
