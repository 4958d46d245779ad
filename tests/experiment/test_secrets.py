"""Secrets stay where the user put them."""

import stat
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import axiomrl
from axiomrl.storage.sharing import public_settings
from axiomrl.usercode.signatures import data_folder
from tests.running import train_serially

HOOK, PIN = "hush-global", 987654321


def locked_pole(login):
    assert login == {"urls": ["https://hush-hush@host", "${KEPT}"]}
    return gym.make("CartPole-v1")


def test_a_variable_reaches_the_env_and_no_file(monkeypatch):
    settings = {"env": locked_pole, "env_kwargs": {"login": {"urls": ["https://${KEY}@host", "$${KEPT}"]}}}
    with pytest.raises(axiomrl.SettingsError, match="variable KEY, which is not set"):
        train_serially(**settings)
    monkeypatch.setenv("KEY", "hush-hush")
    axiomrl.evaluate(train_serially(**settings, total_steps=1), 1)
    assert "${KEY}" in Path("run/config.yaml").read_text()
    files = (file for file in Path("run").rglob("*") if file.is_file() and file.suffix != ".py")
    assert not any(b"hush-hush" in file.read_bytes() for file in files)


def test_code_json_holds_no_text_and_no_global():
    def notify(run, metrics, url="hush-default", every=5):
        return HOOK, PIN

    train_serially(callbacks=[notify, partial(notify, url="hush-argument")], total_steps=1)
    text = Path("run/code.json").read_text()
    assert "hush" not in text and str(PIN) not in text and "every=5" in text


def test_public_settings_hold_no_text_for_the_users_code_and_no_folder():
    kwargs = {"key": "hush", "token": "${TOKEN}", "size": 3}
    config = axiomrl.Config(env="/hush/maze.py:Maze", env_kwargs=kwargs, teacher="/hush/run", ray="hush:1")
    public = public_settings(config)
    assert "hush" not in str(public) and public["env"] == "maze.py:Maze"
    assert public["env_kwargs"] == kwargs | {"key": "<withheld>"}
    lake = axiomrl.Config(env="FrozenLake-v1", env_kwargs={"map_name": "8x8"})
    assert public_settings(lake)["env_kwargs"] == lake.env_kwargs


OWN_ENV, LOGIN = {"env": "mine.py:Env"}, {"token": "hush"}


@pytest.mark.parametrize(
    "settings",
    [
        {"tasks": {"a": OWN_ENV}, "env_kwargs": LOGIN},
        {"tasks": {"a": OWN_ENV}, "eval_env_kwargs": LOGIN},
        {"tasks": {"a": {}, "b": OWN_ENV}, "eval_envs": {"x": {"task": "b"} | LOGIN}},
        {"tasks": {"a": LOGIN}, "eval_envs": {"x": {"task": "a"} | OWN_ENV}},
        {"eval_envs": {"x": OWN_ENV}, "env_kwargs": LOGIN},
        {"eval_env": "mine.py:Env", "env_kwargs": LOGIN},
    ],
)
def test_a_word_that_can_reach_the_users_env_is_withheld_though_the_main_env_is_known(settings):
    public = str(public_settings(axiomrl.Config(env="CartPole-v1", eval_every=100, **settings)))
    assert "hush" not in public and "mine.py:Env" in public


def test_the_key_is_private_and_a_run_without_code_makes_none(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    train_serially(total_steps=1)
    assert not data_folder().exists()
    train_serially(env="tests.awkward_envs:Cue", run_dir="own", total_steps=1)
    assert [stat.S_IMODE(file.stat().st_mode) for file in data_folder().iterdir()] == [0o600]


@pytest.mark.parametrize(("mode", "closed"), [(0o600, 0o077), (0o640, 0o007), (0o644, 0)])
def test_a_run_is_closed_to_those_who_cannot_read_its_file_of_settings(mode, closed):
    Path("mine.yaml").write_text("seed: 1")
    Path("mine.yaml").chmod(mode)
    Path("usual").mkdir()
    train_serially(config="mine.yaml", total_steps=1)
    assert Path("run").stat().st_mode == Path("usual").stat().st_mode & ~closed


def test_an_envs_error_does_not_show_a_variables_value(monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush")
    with pytest.raises((axiomrl.SettingsError, axiomrl.RunError), match="api_key") as failure:
        train_serially(env="FrozenLake-v1", env_kwargs={"api_key": "${KEY}"})
    assert "hush-hush" not in str(failure.value)
