"""The store of transitions that off-policy and offline algorithms learn from."""
