"""Faster forms of small networks for a CPU."""
