"""One batched interface over any env, with its spaces as flat arrays. No torch."""
