import logging
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
import yaml

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs import families
from axiomrl.envs.maker import EnvMaker
from axiomrl.envs.source import EnvSource
from tests.running import train_serially

FAMILIES = [
    ("PongNoFrameskip-v4", "atari", "ale_py", "atari"),
    ("Hopper-v5", "mujoco", "mujoco", "mujoco"),
    ("LunarLander-v3", "box2d", "Box2D", "box2d"),
    ("VizdoomBasic-v1", "vizdoom", "vizdoom", "vizdoom"),
    ("MiniGrid-DoorKey-6x6-v0", "minigrid", "minigrid", "minigrid"),
    ("envpool:HalfCheetah-v4", "mujoco", "envpool", "envpool"),
    ("envpool:Pong-v5", "atari", "envpool", "envpool"),
]
each_family = pytest.mark.parametrize(
    ("env", "preset", "module", "extra"), FAMILIES, ids=[row[0] for row in FAMILIES]
)


def needs(module):
    if not find_spec(module):
        pytest.skip(f"{module} is not installed")


@each_family
def test_each_family_trains_on_its_preset_and_names_it(env, preset, module, extra, caplog):
    needs(module)
    caplog.set_level(logging.INFO, "axiomrl")
    run = train_serially(env=env, num_envs=2, minibatches=1, total_steps=16)
    assert run.steps >= 16
    assert f"Preset: {preset}." in caplog.text
    assert caplog.text.count("Skipping text") == (preset == "minigrid")
    frame_skip = yaml.safe_load((run.dir / "config.yaml").read_text())["frame_skip"]
    assert frame_skip == (4 if preset in ("atari", "vizdoom") else 1)


@each_family
def test_a_missing_extra_gives_the_install_command(env, preset, module, extra, monkeypatch):
    monkeypatch.setattr(families, "find_spec", lambda name: None)
    with pytest.raises(axiomrl.SettingsError, match=rf"pip install '\.\[{extra}\]'"):
        axiomrl.train(env=env)


@pytest.mark.parametrize(
    ("env", "vectorize"),
    [
        ("ALE/SpaceInvaders-v5", "native"),
        ("ALE/SpaceInvaders-v5", "loop"),
        ("envpool:SpaceInvaders-v5", "native"),
    ],
)
def test_atari_gives_stacked_grey_frames_and_raw_rewards(env, vectorize):
    needs("envpool" if "envpool" in env else "ale_py")
    source = EnvSource.probe(Config(env=env, vectorize=vectorize))
    assert source.policy_map.layouts[0].fields == {"observation": ((4, 84, 84), "uint8")}
    rows, fire = source.policy_map.layouts[0].empty_rows(1), np.ones((1, 1))
    with closing(source.batch(range(1), np.random.default_rng(0))) as envs:
        envs.reset(rows)
        assert max(envs.step(fire, rows).reward[0] for _ in range(200)) >= 5


@pytest.mark.parametrize(
    ("env", "module"), [("PongNoFrameskip-v4", "ale_py"), ("envpool:Pong-v5", "envpool")]
)
def test_a_threaded_simulator_starts_only_its_share_of_threads(env, module):
    needs(module)
    maker, started = EnvMaker.of(Config(env=env)), []
    for share in (1, 1, 2):  # the first also starts whatever the library keeps for good
        before = {thread.id for thread in psutil.Process().threads()}
        with closing(maker.vector(4, seed=0, threads=share)):
            started.append(len({thread.id for thread in psutil.Process().threads()} - before))
    assert started[2] - started[1] == 1


def test_minigrid_cells_are_categories():
    needs("minigrid")
    parts = EnvSource.probe(Config(env="MiniGrid-Empty-5x5-v0")).policy_map.layouts[0].observations
    assert {part.key: part.kind for part in parts} == {"direction": "choices", "image": "choices"}


def test_a_doom_timeout_is_a_truncation_with_a_real_screen():
    needs("vizdoom")
    with closing(EnvMaker.of(Config(env="VizdoomBasic-v1")).single()) as env:
        env.reset(seed=0)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, _ = env.step(0)
    assert (terminated, truncated) == (False, True)
    assert observation["screen"].shape == (60, 80, 3) and observation["screen"].any()
