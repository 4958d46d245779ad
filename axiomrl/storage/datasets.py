"""Reads a dataset into a replay."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from axiomrl import linux
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.own_settings import import_algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.actions import ActionPart
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.nests import pick, spell
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.envs.spaces.selection import Selection
from axiomrl.errors import EnvError, SettingsError
from axiomrl.models.action_values import QPolicy
from axiomrl.models.carry import stacked_episode
from axiomrl.replay.store import Replay
from axiomrl.storage.dataset_formats import open_dataset

NO_SIMULATOR = "axiomrl_ext.minari:SpacesOnly"  # the env of a dataset whose own cannot be made
BYTES_AT_ONCE = 4_000_000  # of episodes that are added together, since each add has a cost of its own


def dataset_size(config: Config, layout: Layout) -> int:
    return Replay.size_in_bytes(layout, open_dataset(str(config.any_dataset)).rows, config.frame_stack)


def read_dataset(config: Config, layout: Layout, device: torch.device | str = "cpu") -> Replay:
    dataset = open_dataset(str(config.any_dataset))
    if dataset.spaces and not _has_spaces_of(dataset, layout, config):
        raise SettingsError(
            f"the spaces of the dataset {config.any_dataset} differ from those of {config.env}"
        )
    needed = Replay.size_in_bytes(layout, dataset.rows, config.frame_stack)
    if str(device) == "cpu" and needed > (available := linux.available_memory()):
        raise SettingsError(
            f"{config.any_dataset} needs {needed / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available"
        )
    replay = Replay(layout, max(1, dataset.rows), config.frame_stack, config.prioritized, device)
    for episodes in _in_chunks(dataset, layout, config):
        joined = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
        column = {name: torch.from_numpy(rows[:, None]).to(device) for name, rows in joined.items()}
        column["reward"] = clip_rewards(column["reward"], config.reward_clip)
        replay.add(column | {"column": torch.zeros(1, 1, dtype=torch.int64, device=device)})
    if not replay.steps:
        raise SettingsError(f"the dataset {config.any_dataset} is empty")
    return replay


def _has_spaces_of(dataset: Any, layout: Layout, config: Config) -> bool:
    observations, actions = dataset.spaces
    stored = Layout.of(observations, actions, {}, selection=Selection.of(config))
    parts = {part.field: part for part in stored.stacked(layout.history).observations}
    fits = parts.keys() == {part.field for part in layout.observations} and all(
        parts[part.field].can_stand_for(part) for part in layout.observations
    )
    return fits and {*stored.actions.parts} == {*layout.actions.parts}


def _in_chunks(dataset: Any, layout: Layout, config: Config) -> Iterator[list[Arrays]]:
    """Checks each episode, and yields them in lists of about BYTES_AT_ONCE."""
    episodes = []
    size = 0
    learns_action_values = issubclass(import_algorithm(config.algo).network_for(layout), QPolicy)
    needs_masks = bool(config.dataset) and (learns_action_values or not config.is_offline)
    for number, episode in enumerate(dataset.episodes(layout, config)):
        try:
            episodes.append(rows := _rows_of(episode, layout, config))
        except (ValueError, EnvError) as error:
            raise SettingsError(f"episode {number} of {config.any_dataset} cannot be read: {error}") from None
        for row, what, advice in _contradictions(episode, rows, layout, config, needs_masks):
            raise SettingsError(f"{config.any_dataset} has {what}, at step {row} of episode {number}{advice}")
        if (size := size + sum(values.nbytes for values in rows.values())) > BYTES_AT_ONCE:
            yield episodes
            episodes = []
            size = 0
    if episodes:
        yield episodes


def _contradictions(
    episode: Any, rows: Arrays, layout: Layout, config: Config, needs_masks: bool
) -> Iterator[tuple[int, str, str]]:
    """Yields what contradicts an episode's spaces or its own flags: the step, the fault, and any advice."""
    for row, error in layout.bad_values(rows, rows["reward"] + 0 * rows["action"].sum(1)).items():
        yield row, str(error).replace("the reward", "the reward or the action"), ""
    for flags, word in ((episode.terminations, "termination"), (episode.truncations, "truncation")):
        for row in np.flatnonzero(flags[:-1]).tolist():
            yield row, f"a {word} that further steps follow", "; an episode must end at its first"
    for part in layout.actions.parts:
        values = np.reshape(pick(episode.actions, part.path), (len(episode.rewards), -1))
        advice = "" if part.sizes else "; if the env clipped such actions, give --clip-dataset"
        outside = _outside(values, part) if part.sizes or not config.clip_dataset else np.zeros((0, 0))
        for row, element in np.argwhere(outside).tolist():
            yield row, f"{values[row, element]} in {spell('action', part.path)}, outside its space", advice
    if layout.mask_source == "info" and MASK_KEY not in (episode.infos or {}) and needs_masks:
        yield 0, "no action mask", "; values would count illegal actions, so record the env's infos too"
    if layout.mask_source and (config.dataset or config.imitate_actions):
        for row in np.flatnonzero(layout.actions.forbidden(rows["action"], rows[MASK_KEY])[:-1]).tolist():
            yield row, "an action that its own mask forbids", ""


def _outside(values: np.ndarray, part: ActionPart) -> np.ndarray:
    """Flags the values [N, elements] that are not of that part's space, beyond float32's rounding."""
    if part.sizes:
        return (values < part.starts) | (values >= np.add(part.starts, part.sizes)) | (values % 1 != 0)
    return ~np.isclose(values, np.clip(values, part.low, part.high), rtol=1e-6, atol=0)


def _rows_of(episode: Any, layout: Layout, config: Config) -> Arrays:
    count = len(episode.rewards) + 1
    clips = config.clip_dataset
    taken = [np.asarray(pick(episode.actions, part.path)) for part in layout.actions.parts]
    lengths = {"observations": {len(pick(episode.observations, part.path)) - 1 for part in layout.own_parts}}
    lengths |= {"actions": {*map(len, taken)}, "flags": {len(episode.terminations), len(episode.truncations)}}
    for what in (what for what, found in lengths.items() if found != {count - 1}):
        raise ValueError(f"its {what} are not those of {count - 1} steps, and of the end that they lead to")
    actions = [
        np.clip(values.reshape(count - 1, -1), part.low, part.high) if clips and not part.sizes else values
        for part, values in zip(layout.actions.parts, taken, strict=True)
    ]
    frames = layout.stacked(1)
    rows = frames.empty_rows(count)
    final = np.arange(count) == count - 1
    frames.write(rows, slice(None), episode.observations, episode.infos or {})
    rows |= {
        "action": np.pad(layout.actions.encode(layout.actions.nested(actions)), ((0, 1), (0, 0))),
        "reward": np.append(episode.rewards, 0),
        "final": final,
        "terminated": final
        & bool(episode.terminations[-1] or (config.finite_horizon and episode.truncations[-1])),
    }
    return stacked_episode(rows, layout)
