"""One module for each family of envs. Every EnvFamily that one defines is found."""
