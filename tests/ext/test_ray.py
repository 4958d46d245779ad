import os
import subprocess
import sys
from pathlib import Path

import pytest

import axiomrl
from axiomrl.config.code_paths import named_code
from axiomrl.config.settings import Config
from axiomrl.usercode.importing import import_object
from axiomrl.usercode.snapshot import RunCode
from axiomrl_ext.ray.cluster import own_code
from tests.running import ROOT, isolated


@pytest.mark.parametrize(
    "scene",
    ["a_private_ray", "an_envs_own_state", "a_mistyped_attribute", "nodes_come_and_go", "nobody_home"],
)
@pytest.mark.thorough
def test_on_a_real_ray(scene):
    command = isolated(sys.executable, "-m", "tests.ext.ray_scenes", scene)
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_only_the_users_own_code_is_shipped():
    def shipped(**settings):
        return sorted(own_code(RunCode(named_code(Config(**settings)))))

    assert shipped(wrappers=["gymnasium.wrappers.FlattenObservation"]) == []
    Path("shipped").mkdir()
    for name in ("shipped/__init__.py", "shipped/late.py", "shipped/map.txt", "shipped/keys.py", "keys.py"):
        Path(name).touch()
    Path("shipped/env.py").write_text("def make():\n    from . import late")
    import_object("shipped.env:make")
    names = ["__init__.py", "env.py", "late.py", "map.txt"]
    assert shipped(env="shipped.env:make") == [f"shipped/{name}" for name in names]


@pytest.mark.parametrize("settings", [{"algo": "ppo"}, {"serial": True}, {"deterministic": True}])
def test_what_needs_one_machine_is_refused_before_ray_is_touched(settings):
    with pytest.raises(axiomrl.SettingsError, match=f"--ray and --{next(iter(settings))}"):
        axiomrl.train(ray="local", run_dir="run", **settings)
    assert not Path("run").exists()
