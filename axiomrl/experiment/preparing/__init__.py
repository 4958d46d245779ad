"""Turns the settings that a user gave into a run that can start, or says why it cannot."""
