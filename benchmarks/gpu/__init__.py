"""`make gpu`: trains every algorithm and feature on a GPU, times it beside the peers, and writes a report."""
