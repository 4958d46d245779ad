"""What a user calls: training, callbacks, evaluation, export, sweeps and the analysis of results."""
