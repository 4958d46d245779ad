"""Turns benchmarks/results into the tables and pictures of the manual."""
