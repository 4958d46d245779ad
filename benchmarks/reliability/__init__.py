"""Whether a run survives kills, leaks nothing and stops in time. docs/benchmarks.md shows the results."""
