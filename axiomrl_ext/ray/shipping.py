"""Finds the user's code that nodes need, and gathers it for Ray's runtime environment."""

import shutil
import site
import sysconfig
from pathlib import Path

from axiomrl.config.settings import Config
from axiomrl.usercode.importing import import_module, stand_in
from axiomrl.usercode.objects import NO_MODULE

OURS = ("axiomrl", "axiomrl_ext")


def own_code(config: Config) -> list[Path]:
    """Of each module in the settings that pip did not install: its package, or it and its neighbours."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    found: list[Path] = []
    for path in (config.env, config.encoder, config.critic_encoder or "", config.algo, *config.wrappers):
        where = path.rpartition(":" if ":" in path or path not in config.wrappers else ".")[0]
        where = stand_in(where) if where.endswith(".py") else where
        top = where if where.endswith(".py") else where.partition(".")[0]
        if not top or top in (NO_MODULE, *OURS):
            continue
        module = None if top.endswith(".py") else import_module(top)
        place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None) or top
        if (place := Path(place)).exists() and not any(map(place.is_relative_to, installed)):
            found += [place] if place.is_dir() else _neighbours(place)
    return list(dict.fromkeys(found))


def gather(code: list[Path], folder: Path) -> None:
    """Copies those files and packages into the folder."""
    for path in code:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copy(path, folder)


def _neighbours(file: Path) -> list[Path]:
    packages = [each.parent for each in file.parent.glob("*/__init__.py") if each.parent.name not in OURS]
    return [*file.parent.glob("*.py"), *packages]
