"""One module per optional package. Each imports its package only when it is used."""
