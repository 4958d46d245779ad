"""MiniHack, and the NetHack Learning Environment (NLE) that it is built on."""

from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from axiomrl.config.files import read_preset
from axiomrl.config.kwargs import decoded
from axiomrl.config.settings import Config
from axiomrl.envs.making.families import EnvFamily

# The keys that hold ids or byte codes, and no quantities. MiniHack also has some with _crop after them.
ID_KEYS = (
    *("glyphs", "chars", "colors", "specials", "tty_chars", "tty_colors", "screen_descriptions"),
    *("inv_glyphs", "inv_strs", "inv_letters", "inv_oclasses"),
)


class NetHack(EnvFamily):
    """Ids that begin with NetHack, such as NetHackScore-v0."""

    preset = "nethack"
    modules: ClassVar[tuple[str, ...]] = ("nle",)
    installation = "Run: pip install --no-deps nle"

    def matches(self) -> bool:
        return self.module in ("", "nle", "nle.env") and self.name.startswith("NetHack")

    def default_settings(self, asked: Config) -> dict[str, Any]:
        """Reads the keys that the user has chosen, for the network or for the env, and embeds their ids."""
        chosen = asked.obs_keys or decoded(asked.env_kwargs).get("observation_keys")
        read = chosen or read_preset(self.preset, "")["obs_keys"]
        keys = [key for key in (*read, *asked.critic_keys) if key not in asked.raw_keys]
        is_all_raw = "observation" in asked.raw_keys
        embedded = [key for key in keys if key.removesuffix("_crop") in ID_KEYS and not is_all_raw]
        return {"obs_keys": read, "embed_keys": list(dict.fromkeys(embedded))}

    def draw(self) -> None:
        self.kwargs = self.kwargs | {"render_mode": "pixel"}

    def make(self) -> gym.Env:
        # The challenge forbids seeds, and with a list of `seeds` MiniHack draws them itself.
        takes_seeds = "Challenge" not in self.name and self.kwargs.get("seeds") is None
        return SeededGames(super().make()) if takes_seeds else super().make()


class MiniHack(NetHack):
    """Ids that begin with MiniHack-."""

    preset, modules = "minihack", ("nle", "pkg_resources", "minihack")
    installation = "Run: pip install --no-deps nle minihack 'setuptools<81'"

    def matches(self) -> bool:
        return self.module in ("", "minihack") and self.name.startswith("MiniHack-")


class SeededGames(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Draws each game from the seed of `reset`, which NLE does not pass on to NetHack."""

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)  # so that a dataset's spec can make it again
        gym.Wrapper.__init__(self, env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.np_random = gym.utils.seeding.np_random(seed)[0]
        game: Any = self.unwrapped
        game.seed(*self.np_random.integers(2**62, size=2).tolist(), reseed=False)
        return self.env.reset(options=options)
