"""Chooses the class that reads and writes a dataset, by its name."""

from typing import Any

from axiomrl.config.extras import load_feature
from axiomrl.storage.npz import NpzDataset


def is_npz(name: object) -> bool:
    return str(name).lower().endswith(".npz")


def dataset_format(name: str) -> Any:
    """Any name that is no .npz file's is the id of a Minari dataset."""
    return NpzDataset if is_npz(name) else load_feature("datasets")


def open_dataset(name: str) -> Any:
    return dataset_format(name)(name)
