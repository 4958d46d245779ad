"""From the `env` setting to wrapped envs whose spaces are known."""
