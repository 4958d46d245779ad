"""Rollout workers and inference, which fill the trajectory slots."""
