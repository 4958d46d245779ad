"""Scripts that drive other trainers, which the benchmarks call peers.

`setup` installs each peer into a venv of its own. The scripts run there, so they cannot import AxiomRL.
"""
