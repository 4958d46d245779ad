"""The store of rows that off-policy and offline algorithms draw transitions and sequences from."""
