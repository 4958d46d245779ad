"""The host that gives each component a process, and what those processes talk through."""
