"""The two ways in which AxiomRL says no."""


class SettingsError(ValueError):
    """What was asked for cannot be done; the message gives the way out. Exit code 2."""


class RunError(RuntimeError):
    """Training began and failed; the message gives the cause, with its traceback. Exit code 1."""
