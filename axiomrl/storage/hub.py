"""Finds the files of a run that a user names, whether by a path or as hf://NAME on the Hugging Face Hub."""

import os
import re
from pathlib import Path

from axiomrl.config.extras import load_feature
from axiomrl.config.types import expanded, is_on_hub
from axiomrl.storage.folder import RunFolder


def local_path(run: str | os.PathLike[str]) -> Path:
    """The path to read. For hf://NAME, it leads into huggingface_hub's cache, which is brought up to date."""
    return load_feature("hub")(as_typed(run)).download() if is_on_hub(run) else expanded(run)


def config_file(name: str) -> Path:
    """The file that --config names. That of hf://NAME is the pushed config.yaml."""
    path = local_path(name)
    return RunFolder(path).config if is_on_hub(name) and path.is_dir() else path


def as_typed(run: str | os.PathLike[str]) -> str:
    """The run's name as text. It restores the second slash of hf://, which a Path drops."""
    return re.sub("^hf:/+", "hf://", os.fspath(run))


def is_download(path: Path) -> bool:
    """Whether a file lies in huggingface_hub's cache, where anybody may have put it."""
    return bool(re.search("/models--[^/]+/snapshots/", str(path.parent.resolve() / path.name)))


def is_of_a_run(file: Path) -> bool:
    """Whether a file of settings came with a run. Any other file is the user's own word."""
    return RunFolder(file.parent).is_run or is_download(file)
