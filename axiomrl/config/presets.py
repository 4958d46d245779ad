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
    """Those that `--config` takes, in order."""
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def read_preset(name: str, algo: str | tuple[str, ...], legacy: bool = False) -> dict[str, Any]:
    """With `legacy`, it is as the release of format 3 had it, so that its runs resume as they began."""
    kept = _FOLDER / "format-3" / f"{name}.yaml"
    settings = read_mapping(kept if legacy and kept.exists() else _FOLDER / f"{name}.yaml")
    base = read_preset(settings.pop("extends"), algo, legacy) if "extends" in settings else {}
    by_algo = settings.pop("by_algo", {})
    for each in [algo] if isinstance(algo, str) else algo:
        settings |= by_algo.get(each, {})
    return base | settings
