"""Which parts of an observation space a run stores, and which of them it keeps as integers."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from gymnasium import spaces

from axiomrl.config.settings import Config, flag
from axiomrl.envs.spaces.nests import KeyPath, leaves
from axiomrl.errors import SettingsError, nearest

WHOLE = "observation"  # names all parts, and so the one of a space that has no keys
GLOBAL_STATE = "global_state"  # what a central critic sees beside its agent's observation


class Use(Enum):
    """What a run does with one leaf of the observation space."""

    DROPPED = auto()
    STORED = auto()  # for a teacher or for hindsight, although the network does not read it
    READ = auto()
    RAW = auto()
    EMBEDDED = auto()


Uses = dict[KeyPath, Use]


@dataclass(frozen=True)
class Selection:
    """The settings that name observation keys. With none, every part is read."""

    obs_keys: tuple[str, ...] = ()
    critic_keys: tuple[str, ...] = ()
    embed_keys: tuple[str, ...] = ()
    raw_keys: tuple[str, ...] = ()
    stores_all: bool = False

    @classmethod
    def of(cls, config: Config) -> "Selection":
        keys = config.obs_keys, config.critic_keys, config.embed_keys, config.raw_keys
        return cls(*keys, stores_all=bool(config.teacher or config.hindsight))

    def uses(self, space: spaces.Space) -> Uses:
        """The use of each leaf of one agent's observation space."""
        keys = {path: key_of(path) for path, _ in leaves(space)}
        for key in self.obs_keys:
            if not _named(keys, [key]):
                known = [own or WHOLE for own in keys.values()]
                raise SettingsError(
                    f"obs_keys: {key!r} is not among the keys {known}{nearest(key, known) or '.'} "
                    "With no key, --obs-keys reads them all."
                )
        read = _named(keys, (*self.obs_keys, *self.critic_keys) if self.obs_keys else [WHOLE, *keys.values()])
        unread = Use.STORED if self.stores_all else Use.DROPPED
        uses = {path: Use.READ if path in read else unread for path in keys}
        for setting, use in (("raw_keys", Use.RAW), ("embed_keys", Use.EMBEDDED)):
            for key in getattr(self, setting):
                named = _named(keys, [key])
                if named and not named & read:
                    raise SettingsError(
                        f"{flag(setting)} names {key}, but the network reads only "
                        f"{', '.join(self.obs_keys)}; add it to --obs-keys"
                    )
                if use is Use.EMBEDDED and Use.RAW in map(uses.get, named):
                    raise SettingsError(f"{key} cannot be in both --embed-keys and --raw-keys")
                uses |= dict.fromkeys(named & read, use)
        return uses

    def uses_in_state(self, state: spaces.Space, agents: Iterable[str] = ()) -> Uses:
        """The uses in a central critic's state. If it holds those agents' observations, they follow them."""
        uses: Uses = {}
        for agent in agents:
            assert isinstance(state, spaces.Dict)
            changes = {Use.STORED: Use.DROPPED, Use.RAW: Use.READ}
            uses |= {(agent, *path): changes.get(use, use) for path, use in self.uses(state[agent]).items()}
        for path, _ in leaves(state):
            for keys, use in ((self.raw_keys, Use.RAW), (self.embed_keys, Use.EMBEDDED)):
                is_named = any(is_below(key_of((GLOBAL_STATE, *path)), key) for key in keys)
                if is_named and uses.get(path) is not Use.DROPPED:
                    uses[path] = use
        return uses


def key_of(path: KeyPath) -> str:
    """The name by which settings call the part at that path."""
    return ".".join(map(str, path))


def is_below(key: str, group: str) -> bool:
    """Whether the key is that of the group, or of a part inside it."""
    return f"{key}.".startswith(f"{group}.")


def _named(keys: dict[KeyPath, str], names: Iterable[str]) -> set[KeyPath]:
    found: set[KeyPath] = set()
    for name in names:
        matches = {path for path, key in keys.items() if is_below(key, name)}
        found |= matches or (set(keys) if name == WHOLE else set())
    return found
