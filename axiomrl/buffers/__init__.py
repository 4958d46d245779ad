"""Shared memory: trajectory slots and weights. No torch."""
