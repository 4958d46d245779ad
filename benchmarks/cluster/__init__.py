"""Sampling on a real Ray whose nodes share one machine. docs/benchmarks.md shows the results."""
