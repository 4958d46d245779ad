"""The algorithms' base classes, and the returns, losses and optimizer that they share."""
