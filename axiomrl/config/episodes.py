"""The limits of what a command may be asked to play. It needs no torch, so a slip is refused at once."""

from axiomrl.errors import SettingsError

MOST_EPISODES = 100_000_000


def check_episodes(episodes: int, seed: int) -> None:
    """Raises SettingsError unless so many can be played from that seed."""
    if not (1 <= episodes <= MOST_EPISODES and 0 <= seed < 2**32):
        raise SettingsError(
            f"--episodes must be from 1 to {MOST_EPISODES:,}, and --seed from 0 to 4294967295"
        )
