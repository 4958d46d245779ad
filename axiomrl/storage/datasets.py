"""Reads a dataset into a replay."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from axiomrl import linux
from axiomrl.algorithms.parts.returns import clip_rewards
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.errors import SettingsError
from axiomrl.models.carry import stacked_episode
from axiomrl.replay.store import Replay

NO_SIMULATOR = "axiomrl_ext.minari:SpacesOnly"  # the env of a dataset whose own cannot be made
BYTES_AT_ONCE = 4_000_000  # of episodes that are added together, since each add has a cost of its own


def dataset_size(config: Config, layout: Layout) -> int:
    return Replay.size_in_bytes(layout, load_feature("datasets")(config.dataset).rows, config.frame_stack)


def read_dataset(config: Config, layout: Layout, device: torch.device | str = "cpu") -> Replay:
    dataset = load_feature("datasets")(config.dataset)
    stored = Layout.of(dataset.spaces[0], dataset.spaces[1], {}).stacked(layout.history)
    if {*stored.observations, *stored.actions.parts} != {*layout.observations, *layout.actions.parts}:
        raise SettingsError(f"the spaces of the dataset {config.dataset} differ from those of {config.env}")
    needed = Replay.size_in_bytes(layout, dataset.rows, config.frame_stack)
    if str(device) == "cpu" and needed > (available := linux.available_memory()):
        raise SettingsError(
            f"{config.dataset} needs {needed / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available"
        )
    replay = Replay(layout, max(1, dataset.rows), config.frame_stack, config.prioritized, device)
    for episodes in _in_runs(dataset, layout, str(config.dataset)):
        joined = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
        column = {name: torch.from_numpy(rows[:, None]).to(device) for name, rows in joined.items()}
        column["reward"] = clip_rewards(column["reward"], config.reward_clip)
        replay.add(column | {"column": torch.zeros(1, 1, dtype=torch.int64, device=device)})
    if not replay.steps:
        raise SettingsError(f"the dataset {config.dataset} is empty")
    return replay


def _in_runs(dataset: Any, layout: Layout, name: str) -> Iterator[list[Arrays]]:
    episodes = []
    size = 0
    for number, episode in enumerate(dataset.episodes()):
        episodes.append(rows := _rows_of(episode, layout))
        for row, error in layout.bad_values(rows, rows["reward"] + 0 * rows["action"].sum(1)).items():
            what = str(error).replace("the reward", "the reward or the action")
            raise SettingsError(f"{name} has {what}, at step {row} of episode {number}")
        if (size := size + sum(values.nbytes for values in rows.values())) > BYTES_AT_ONCE:
            yield episodes
            episodes = []
            size = 0
    if episodes:
        yield episodes


def _rows_of(episode: Any, layout: Layout) -> Arrays:
    count = len(episode.rewards) + 1
    frames = layout.stacked(1)
    rows = frames.empty_rows(count)
    final = np.arange(count) == count - 1
    frames.write(rows, slice(None), episode.observations, episode.infos or {})
    return stacked_episode(rows, layout) | {
        "action": np.pad(layout.actions.encode(episode.actions), ((0, 1), (0, 0))),
        "reward": np.append(episode.rewards, 0),
        "final": final,
        "terminated": final & episode.terminations[-1],
    }
