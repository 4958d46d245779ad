"""Sweeps: many runs over settings and seeds."""
