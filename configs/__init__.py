"""The presets. Installed as the package axiomrl_configs."""
