"""What the shipped presets learn. docs/scores.md shows the results."""
