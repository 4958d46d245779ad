"""Datasets as one .npz file of arrays, each with a row for each step."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from axiomrl import linux
from axiomrl.config.own_settings import import_algorithm
from axiomrl.config.settings import Config, flag, is_set
from axiomrl.config.types import expanded
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.nests import KeyPath, leaves, nested, pick
from axiomrl.envs.spaces.observations import MASK_KEY, is_text
from axiomrl.errors import SettingsError
from axiomrl.storage.folder import write_atomically

# D4RL's names, each with those that other libraries use.
NAMES = {
    "observations": ("obs", "observation", "states"),
    "next_observations": ("next_obs", "next_observation", "next_states"),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminals": ("terminations", "terminated", "terminal"),
    "timeouts": ("truncations", "truncated"),
    "dones": ("done",),
    "action_masks": (MASK_KEY,),
    "next_action_masks": (f"next_{MASK_KEY}",),
}
USUAL_NAME = {other: name for name, others in NAMES.items() for other in (name, *others)}


class NpzDataset:
    """It holds no spaces and no code, so its arrays are read by the layout of `--env`."""

    spaces = None

    def __init__(self, name: str) -> None:
        self._name, self._path = name, expanded(name)
        try:
            with zipfile.ZipFile(self._path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            if size > (available := linux.available_memory()):
                raise ValueError(f"it holds {size / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB is available")
            with np.load(self._path) as stored:
                self._keys = list(stored)
                self._arrays = dict(self._known_arrays(stored))
        except OSError as error:
            raise SettingsError(f"cannot open the dataset {name}: {error.strerror or error}") from None
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise SettingsError(
                f"cannot read the dataset {name} as an .npz file of arrays: {error}"
            ) from None
        self._steps = self._common_length()
        self._terminated, self._ends = self._endings()
        self.rows = self._steps + int(self._ends.sum())

    @staticmethod
    def code_in(name: str, makes_env: bool) -> list[str]:
        """Nothing, since no pickle is ever loaded."""
        return []

    def mark(self) -> str:
        """A checksum of its arrays."""
        checksum = 0
        for name in sorted(self._arrays):
            checksum = zlib.crc32(np.ascontiguousarray(self._arrays[name]).data, checksum)
        return f"{checksum:08x}"

    def env_settings(self, asked: Config) -> dict[str, Any]:
        raise SettingsError(f"{self._name} names no env and no spaces, as no .npz file does; give --env")

    def episodes(self, layout: Layout, config: Config) -> Iterator[Any]:
        """Gives episodes with the attributes of Minari's. Arrays that the run never reads may be missing."""
        seen = {part.path: self._part("observations", part.path, part.frame) for part in layout.own_parts}
        if layout.mask_source:
            path = tuple(layout.mask_key.split(".")) if layout.mask_source == "observation" else ()
            key = _key("observations", path) if path else "action_masks"
            if path or key in self._arrays:
                seen[path or (MASK_KEY,)] = self._part(key, (), layout.fields[MASK_KEY][0])
        has_next = any(f"next_{key}" in self._arrays for key, _ in seen.values())
        if self._has_bare_cuts and (flags := _need_whole_episodes(config)):
            raise self._lacks("timeouts", f" {flags} must know where episodes begin and end.")
        final = {
            path: self._part(f"next_{key}", (), values.shape[1:])[1] if has_next else values
            for path, (key, values) in seen.items()
        }
        reads_actions = not config.imitate or config.imitate_actions
        actions = [
            self._part("actions", part.path, part.shape)[1]
            if reads_actions
            else part.decode(np.zeros((self._steps, span.stop - span.start)))
            for part, span in layout.actions.spans
        ]
        # Only the class's own word counts, since a subclass may read rewards, and must not get zeros.
        reads_rewards = not (config.imitate or vars(import_algorithm(config.algo)).get("ignores_rewards"))
        rewards = self._part("rewards", (), ())[1] if reads_rewards else np.zeros(self._steps)
        start = 0
        for end in (np.flatnonzero(self._ends) + 1).tolist():
            terminated = self._terminated[end - 1]
            # With no next observation, a time-out's last step only shows where the one before it led.
            steps = slice(start, end if has_next or terminated else end - 1)
            observed = {
                path: np.concatenate([values[steps], final[path][end - 1 : end]])
                for path, (_, values) in seen.items()
            }
            infos = {MASK_KEY: observed.pop((MASK_KEY,))} if "action_masks" in dict(seen.values()) else {}
            is_last = np.arange(start, steps.stop) == steps.stop - 1
            start = end
            if len(is_last):
                yield SimpleNamespace(
                    observations=nested(observed),
                    actions=layout.actions.nested([values[steps] for values in actions]),
                    rewards=rewards[steps],
                    terminations=is_last & terminated,
                    truncations=is_last & ~terminated & bool(self._timeouts[end - 1]),
                    infos=infos,
                )

    @staticmethod
    def write(name: str, env: gym.Env, config: Config, episodes: Iterable[Any]) -> None:
        """Writes recorded episodes as a new file, which appears whole or not at all."""
        if (path := expanded(name)).exists():
            raise SettingsError(f"the dataset {name} exists already; choose another name")
        if not path.parent.is_dir():
            raise SettingsError(f"cannot write {name}: there is no such folder")
        pieces: dict[str, list[Any]] = {}
        for episode in episodes:
            for key, values in _arrays_of(episode, env).items():
                pieces.setdefault(key, []).append(values)
        arrays: dict[str, Any] = {key: np.concatenate(values) for key, values in pieces.items()}
        np.savez_compressed(content := io.BytesIO(), **arrays)
        write_atomically(path, content.getvalue())

    def _known_arrays(self, stored: Any) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the arrays that it may need, under their usual names."""
        found: dict[str, str] = {}
        for key in stored:
            root, *path = key.replace(".", "/").split("/")
            if root.lower() not in USUAL_NAME:
                continue
            name = _key(USUAL_NAME[root.lower()], tuple(path))
            if found.setdefault(name, key) != key:
                raise ValueError(f"it has both {found[name]} and {key}, which mean the same")
            try:
                values = stored[key]
            except ValueError:  # an array of objects, which is a pickle
                values = np.array("")
            if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or not values.ndim:
                raise ValueError(f"{key} must hold numbers, with one row for each step of all episodes")
            yield name, values

    def _common_length(self) -> int:
        first = next((name for name in self._arrays if name.startswith("observations")), None)
        if first is None:
            raise self._lacks("observations")
        steps = len(self._arrays[first])
        for name, values in self._arrays.items():
            if len(values) != steps:
                raise SettingsError(
                    f"{self._name}: {name} has {len(values):,} rows, but {first} has {steps:,}. Each array "
                    "needs one for each step, and an episode's final observation goes into next_observations."
                )
        if not steps:
            raise SettingsError(f"the dataset {self._name} is empty")
        return steps

    def _endings(self) -> tuple[np.ndarray, np.ndarray]:
        """Flags the steps that terminate their episodes, and all that end one."""
        terminals, timeouts, dones = map(self._flags, ("terminals", "timeouts", "dones"))
        if terminals is None and dones is not None and timeouts is not None:
            terminals = dones & ~timeouts
        if terminals is None:
            why = " `dones` alone does not say which endings were time limits." * (dones is not None)
            raise self._lacks("terminals", why)
        if timeouts is None and dones is not None:
            timeouts = dones & ~terminals
        jumps = self._jumps()
        if timeouts is None and jumps is None:
            raise self._lacks("timeouts", " Without it, or next_observations, a time limit cannot be found.")
        ends = terminals | (jumps if timeouts is None else timeouts)
        # Such a cut may be a time limit, or merely where rows were shuffled.
        self._has_bare_cuts = timeouts is None and (ends & ~terminals)[:-1].any()
        self._timeouts = ends & ~terminals if timeouts is not None else np.zeros_like(ends)
        ends[-1] = True
        for row in np.flatnonzero(jumps & ~ends).tolist() if jumps is not None else ():
            raise SettingsError(
                f"{self._name}: next_observations[{row}] is not observations[{row + 1}], but no episode ends "
                "there. If the rows are in no order, leave timeouts out."
            )
        return terminals, ends

    def _jumps(self) -> np.ndarray | None:
        """Flags the steps whose next observation is not that of the row after, if there are next ones."""
        jumps: Any = None
        for name, following in self._arrays.items():
            if name.startswith("next_observations") and (key := name.removeprefix("next_")) in self._arrays:
                values = self._arrays[key]
                if following.shape != values.shape:
                    raise SettingsError(
                        f"{self._name}: {name} has the shape {following.shape}, but {key} has {values.shape}"
                    )
                # As float32, since only one of the two may have been stored so.
                is_same = np.isclose(np.float32(following), np.float32(np.roll(values, -1, 0)), 0, 0, True)
                differs = ~is_same.reshape(self._steps, -1).all(1)
                jumps = differs if jumps is None else jumps | differs
        return jumps

    def _flags(self, name: str) -> np.ndarray | None:
        if name not in self._arrays:
            return None
        values = self._part(name, (), ())[1]
        for row in np.flatnonzero((values != 0) & (values != 1)).tolist():
            raise SettingsError(f"{self._name}: {name}[{row}] is {values[row]}, but must be 0 or 1")
        return values != 0

    def _part(self, root: str, path: KeyPath, shape: tuple[int, ...]) -> tuple[str, np.ndarray]:
        """An array's name, and its values as [steps, *shape]."""
        if (key := _key(root, path)) not in self._arrays:
            raise self._lacks(
                key, " To imitate without them, give --no-imitate-actions." * (root == "actions")
            )
        values = self._arrays[key]
        if [size for size in values.shape[1:] if size != 1] != [size for size in shape if size != 1]:
            raise SettingsError(
                f"{self._name}: a row of {key} has the shape {values.shape[1:]}, but must have {shape}"
            )
        return key, values.reshape(len(values), *shape)

    def _lacks(self, name: str, advice: str = "") -> SettingsError:
        return SettingsError(
            f"{self._name} has no array {name}, only {', '.join(self._keys) or 'none'}.{advice}"
        )


def _need_whole_episodes(config: Config) -> str:
    """The first of the run's flags that single steps cannot serve, if there is one."""
    names = ("finite_horizon", "history", "last_action", "rnn")
    return next((flag(name) for name in names if is_set(config, name)), "")


def _key(root: str, path: KeyPath) -> str:
    """An array's name. A dot in it counts as a slash."""
    return "/".join([root, *map(str, path)]).replace(".", "/")


def _arrays_of(episode: Any, env: gym.Env) -> Arrays:
    is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    arrays = {
        "rewards": np.array(episode.rewards),
        "terminals": is_last & episode.terminated,
        "timeouts": is_last & (not episode.terminated),
    }
    for path, space in leaves(env.action_space):
        arrays[_key("actions", path)] = np.array([pick(one, path) for one in episode.actions], space.dtype)
    seen = {
        _key("observations", path): np.array([pick(one, path) for one in episode.observations], space.dtype)
        for path, space in leaves(env.observation_space)
        if not is_text(space)
    }
    if episode.masks[0] is not None:
        layout = Layout.of(gym.spaces.Discrete(1), env.action_space, {MASK_KEY: None})
        masks = layout.empty_rows(len(episode.masks))
        for row, mask in enumerate(episode.masks):
            layout.write_mask(masks, row, mask)
        seen["action_masks"] = masks[MASK_KEY]
    for key, values in seen.items():
        arrays |= {key: values[:-1], f"next_{key}": values[1:]}
    return arrays
