"""Runs the components, in processes or in one, and recovers from their faults."""
