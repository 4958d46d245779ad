"""Turns one call of a torch function into machine code for this CPU, as a CUDA graph does for a GPU."""
