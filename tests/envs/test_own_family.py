"""The family of envs that the manual shows, as a package of the user's."""

import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import pytest
import yaml

from axiomrl.envs.making.families import ENTRY_POINT_GROUP, find_family, installed_families
from tests.running import ROOT, train_serially
from tests.test_manual import blocks


@pytest.fixture
def installed(monkeypatch):
    """Lays the manual's two files out as pip would."""
    page = ROOT / "docs/envs.md"
    (source,) = (block for block in blocks(page, "python") if block.startswith("# corridors.py"))
    (project,) = (tomllib.loads(block)["project"] for block in blocks(page, "toml"))
    ((name, family),) = project["entry-points"][ENTRY_POINT_GROUP].items()
    (metadata := Path("site/corridors-1.0.dist-info")).mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: corridors\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{name} = {family}\n")
    Path("site/corridors.py").write_text(source)
    monkeypatch.syspath_prepend(Path("site").absolute())
    installed_families.cache_clear()
    yield
    installed_families.cache_clear()
    sys.modules.pop("corridors", None)
    for env_id in [env_id for env_id in gym.registry if env_id.startswith("Corridor-")]:
        del gym.registry[env_id]


@pytest.mark.usefixtures("installed")
def test_the_manuals_family_brings_its_wrapper_and_its_settings_under_the_users():
    train_serially(env="Corridor-Short-v0", total_steps=64)
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (stored["hidden"], stored["total_steps"]) == ([32], 64)
    env = find_family("Corridor-Short-v0", {"length": 3}).make()
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(30)] == [False] * 29 + [True]
