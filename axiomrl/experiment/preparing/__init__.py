"""From settings to a run that can start, or to the reason why it cannot."""
