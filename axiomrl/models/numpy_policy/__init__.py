"""The acting half of our policies in NumPy, for workers that load no torch."""
