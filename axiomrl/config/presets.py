"""The shipped presets: settings for a family of envs.

A preset may build on another (`extends`) and may hold settings for some algorithms only (`by_algo`).
"""

from importlib.resources import files
from pathlib import Path
from typing import Any

from axiomrl.config.files import read_mapping

DEFAULT_PRESET = "default"
_FOLDER = Path(str(files("axiomrl_configs")))


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def read_preset(name: str, algo: str | tuple[str, ...]) -> dict[str, Any]:
    """A preset's settings for that algorithm, over those of the preset that it extends."""
    settings = read_mapping(_FOLDER / f"{name}.yaml")
    base = read_preset(settings.pop("extends"), algo) if "extends" in settings else {}
    by_algo = settings.pop("by_algo", {})
    for part in [algo] if isinstance(algo, str) else algo:
        settings |= by_algo.get(part, {})
    return base | settings
