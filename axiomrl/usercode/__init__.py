"""The user's own code: importing it, pickling it, keeping a copy with a run, and telling versions apart."""
