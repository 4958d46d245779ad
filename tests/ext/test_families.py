import logging
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.making import families
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from tests.commands import axiomrl_command
from tests.running import train_serially

FAMILIES = [
    ("PongNoFrameskip-v4", "atari", "ale_py", "atari"),
    ("Hopper-v5", "mujoco", "mujoco", "mujoco"),
    ("LunarLander-v3", "box2d", "Box2D", "box2d"),
    ("VizdoomBasic-v1", "vizdoom", "vizdoom", "vizdoom"),
    ("MiniGrid-DoorKey-6x6-v0", "minigrid", "minigrid", "minigrid"),
    ("popgym-RepeatPreviousMedium-v0", "popgym", "popgym", "popgym"),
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
@pytest.mark.thorough_after(4)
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
    fire = np.ones((1, 1))
    with closing(source.batch(range(1), np.random.default_rng(0))) as envs:
        rows = envs.start()
        assert max(envs.step(fire, rows).reward[0] for _ in range(200)) >= 5


@pytest.mark.parametrize(
    ("env", "module"), [("PongNoFrameskip-v4", "ale_py"), ("envpool:Pong-v5", "envpool")]
)
@pytest.mark.thorough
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


@pytest.mark.parametrize("env", ["Pong-v4", "ale_py:Pong-v4", "ALE/Pong-v5"])
def test_every_id_of_a_game_starts_alike_in_training_and_alone(env):
    needs("ale_py")
    maker = EnvMaker.of(Config(env=env))
    with closing(maker.single()) as single, closing(maker.vector(1, seed=0, threads=1)) as vector:
        for stack in (single.reset(seed=0)[0], vector.reset(seed=0)[0][0]):
            assert stack.shape == (4, 84, 84) and [frame.any() for frame in stack] == [0, 0, 0, 1]


@pytest.mark.thorough
def test_an_option_that_changes_a_games_score_is_named_and_play_takes_it(caplog):
    needs("ale_py")
    options = {"reward_clipping": True, "max_num_frames_per_episode": 100}
    train_serially(env="ALE/Pong-v5", env_kwargs=options, num_envs=2, minibatches=1, total_steps=16)
    assert "a sum of clipped rewards" in caplog.text
    axiomrl_command("play", "run", "--video", "run.gif", "--episodes", 1)
    assert Path("run.gif").stat().st_size


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("LunarLander-v3", "box2d"),
        ("Acrobot-v1", "acrobot"),
        ("Basic-v1", "vizdoom"),
        ("MiniGrid-Empty-5x5-v0", "minigrid"),
        ("CheetahRun-v1", "mujoco"),
    ],
)
def test_envpools_families_get_their_presets(env, preset):
    needs("envpool")
    assert families.find_family(f"envpool:{env}", {}).preset == preset


def test_envpools_doom_buttons_can_be_let_go():
    needs("envpool")
    with closing(EnvMaker.of(Config(env="envpool:Basic-v1")).vector(1, seed=0, threads=1)) as envs:
        envs.reset()
        idle = envs.single_action_space.low[None]
        assert len({envs.step(idle)[-1]["AMMO2"][0] for _ in range(30)}) == 1


def test_envpools_games_of_two_are_refused():
    needs("envpool")
    with pytest.raises(axiomrl.SettingsError, match="has 2 players"):
        train_serially(env="envpool:TicTacToe-v1")


def test_a_running_doom_has_no_file_that_a_kill_could_leave():
    needs("vizdoom")
    with closing(EnvMaker.of(Config(env="VizdoomBasic-v1")).single()) as env:
        env.reset(seed=0)
        mapped = [line for line in Path("/proc/self/maps").read_text().splitlines() if "shm/ViZDoom" in line]
        assert mapped and all(line.endswith("(deleted)") for line in mapped)


@pytest.mark.thorough
def test_every_popgym_env_trains_on_the_preset_and_is_evaluated():
    needs("popgym")
    from popgym.envs import ALL

    for name in (own["id"] for own in ALL.values()):
        run = train_serially(env=name, run_dir=name, num_envs=2, minibatches=1, total_steps=16)
        assert abs(axiomrl.evaluate(run.dir, 1)["mean_return"]) < 1.5  # its returns are from -1 to 1
