"""How fast AxiomRL trains on CPUs, alone and beside other trainers. docs/benchmarks.md shows the results."""
