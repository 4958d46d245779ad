"""Whether a run survives kills, leaks nothing and stops in time. docs/operations.md shows the results."""
