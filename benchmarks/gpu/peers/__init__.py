"""Scripts that time other trainers. They run in those trainers' venvs, so they cannot import AxiomRL."""
