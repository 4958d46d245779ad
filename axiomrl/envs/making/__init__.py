"""Makes and wraps the env that the `env` setting names, and reads its spaces."""
