"""Rollout workers, inference and the learner, and the two hosts that run them."""
