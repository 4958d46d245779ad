"""Checks of an env: its API, its reproducibility, its speed, and what a run would overlook."""
