"""Waits for an env that is down, as a remote simulator is while it restarts."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from axiomrl.errors import EnvError, SettingsError

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8
Built = TypeVar("Built")


class RetryPolicy:
    """Waits up to `seconds` in one outage, for an env that `has_worked`. With none, it never waits."""

    def __init__(
        self, seconds: float = 0, has_worked: bool = False, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._seconds, self._sleep = seconds, sleep
        self.has_worked = has_worked and seconds > 0
        self._since: float | None = None
        self._pause = FIRST_PAUSE

    def note_step(self) -> None:
        """The envs have stepped, so any outage is over."""
        self.has_worked = self._seconds > 0
        self._since = None

    def retrying(self, build: Callable[[], Built]) -> Built:
        while True:
            try:
                return build()
            except (EnvError, SettingsError):
                raise
            except Exception as error:
                if not self.has_worked:
                    raise
                self.wait(error)

    def wait(self, error: Exception) -> None:
        """Pauses, for twice as long each time. Raises EnvError once the time is up."""
        cause = f"{type(error).__name__}: {error}"
        if self._since is None:
            self._since = time.monotonic()
            self._pause = FIRST_PAUSE
            log.warning("The env is down (%s). Trying again for up to %g s.", cause, self._seconds)
        if time.monotonic() - self._since >= self._seconds:
            raise EnvError(
                f"the env has been down for {self._seconds:g} s (--outage-timeout): {cause}"
            ) from error
        self._sleep(self._pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
