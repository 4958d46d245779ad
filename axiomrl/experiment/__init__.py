"""Joins engine and algorithm into a run, and keeps the run's folder."""
