"""Checks of an env: its API, its speed, and what a run would overlook."""
