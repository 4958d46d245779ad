"""A policy as a plain function from the env's observations to its actions."""
