"""The user's own code: importing it, keeping a copy with a run, and deciding whether it may run."""
