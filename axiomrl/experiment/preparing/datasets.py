"""Reads a dataset into a replay."""

from typing import Any

import numpy as np

from axiomrl import linux
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.envs.layout import Arrays, Layout
from axiomrl.errors import SettingsError
from axiomrl.replay.store import Replay

NO_SIMULATOR = "axiomrl_ext.minari:SpacesOnly"  # the env of a dataset whose own cannot be made


def with_env_of_dataset(asked: Config) -> Config:
    if not asked.dataset or "env" in asked.model_fields_set:
        return asked
    return Config(**load_feature("datasets")(asked.dataset).env_settings() | asked.given())


def read_dataset(config: Config, layout: Layout) -> Replay:
    dataset = load_feature("datasets")(config.dataset)
    stored = Layout.of(dataset.spaces[0], dataset.spaces[1], {})
    if {*stored.observations, *stored.actions.parts} != {*layout.observations, *layout.actions.parts}:
        raise SettingsError(f"the spaces of the dataset {config.dataset} differ from those of {config.env}")
    needed = Replay.size_in_bytes(layout, dataset.rows, config.frame_stack)
    if needed > (available := linux.available_memory()):
        raise SettingsError(
            f"{config.dataset} needs {needed / 1e9:,.1f} GB of memory, "
            f"but {available / 1e9:,.1f} GB is available"
        )
    replay = Replay(layout, max(1, dataset.rows), config.frame_stack, config.prioritized)
    for number, episode in enumerate(dataset.episodes()):
        rows = _rows_of(episode, layout)
        for row, error in layout.bad_values(rows, rows["reward"] + 0 * rows["action"].sum(1)).items():
            what = str(error).replace("the reward", "the reward or the action")
            raise SettingsError(f"{config.dataset} has {what}, at step {row} of episode {number}")
        if limit := config.reward_clip:
            rows["reward"] = rows["reward"].clip(-limit, limit)
        replay.add(rows, column=0)
    if not replay.steps:
        raise SettingsError(f"the dataset {config.dataset} is empty")
    return replay


def _rows_of(episode: Any, layout: Layout) -> Arrays:
    count = len(episode.rewards) + 1
    rows, final = layout.empty_rows(count), np.arange(count) == count - 1
    layout.write(rows, slice(None), episode.observations, episode.infos or {})
    return rows | {
        "action": np.pad(layout.actions.encode(episode.actions), ((0, 1), (0, 0))),
        "reward": np.append(episode.rewards, 0),
        "acted": ~final,
        "final": final,
        "terminated": final & episode.terminations[-1],
    }
