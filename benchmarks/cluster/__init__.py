"""Sampling on a real Ray whose nodes share one machine. docs/cluster.md shows the results."""
