"""A slip in a name, or a setting that is forgotten, never passes for a finished run."""

import json
import re
from pathlib import Path

import gymnasium as gym
import pytest

import axiomrl
from axiomrl.cli.flags import parse_flags
from axiomrl.config.other_names import OURS
from axiomrl.config.settings import Config
from axiomrl.envs.making.maker import EnvMaker
from tests.running import ROOT, checkpoint_steps, train_serially


class Scores(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, walls=True, country=""):
        self.walls, self.country = walls, country

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {"success": 1}


def several(num_envs):
    return gym.vector.SyncVectorEnv([Scores] * num_envs)


def is_saved_and_failed():
    return (
        json.loads(Path("run/summary.json").read_text())["status"] == "failed" and checkpoint_steps("run")[-1]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"eval_every": 32, "eval_episodes": 1, "eval_metric": "info/sucess"},
        {"sum_info": ["success", "sucess"]},
        {"population": 2, "population_metric": "-info/sucess"},
    ],
)
@pytest.mark.thorough_after(1)
def test_a_metric_that_never_comes_fails_the_run(settings):
    for _ in range(2):
        with pytest.raises(
            axiomrl.RunError, match=r"never had '(info/)?sucess'.*did you mean '(info/)?success'"
        ):
            train_serially(env=Scores, total_steps=32, minibatches=1, **settings)
        assert is_saved_and_failed()


class Sets(axiomrl.Callback):
    def __init__(self, name):
        self.name = name

    def on_start(self, run):
        run.set_env_attr(self.name, False)


@pytest.mark.parametrize("env", [Scores, several])
@pytest.mark.thorough_after(1)
def test_an_attribute_that_no_env_has_fails_the_run_until_it_is_mended(env):
    with pytest.raises(axiomrl.RunError, match="no attribute 'wals'; did you mean 'walls'"):
        train_serially(env=env, callbacks=[Sets("wals")], total_steps=10**9, minibatches=1)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert train_serially(callbacks=[Sets("walls")], total_steps=128).status == "finished"


def test_a_finished_run_does_not_pass_for_another_seed():
    same = {"total_steps": 32, "num_envs": 3, "population": 2, "minibatches": 1}  # whose envs are raised to 4
    first = train_serially(**same)
    assert train_serially(**same, checkpoint_seconds=5).steps == first.steps
    with pytest.raises(axiomrl.SettingsError, match=r"--seed 7 is not what this run trained with.*--run-dir"):
        train_serially(**same, seed=7)


def test_a_preset_needs_an_env():
    with pytest.raises(axiomrl.SettingsError, match=r"the preset mujoco names no env.*give --env"):
        train_serially(config="mujoco")


def test_no_is_false_only_where_the_env_declares_a_bool():
    env = EnvMaker.of(Config(env=Scores, env_kwargs={"walls": "no", "country": "NO"})).single()
    assert (env.walls, env.country) == (False, "NO")
    assert EnvMaker.of(Config(env_kwargs={"sutton_barto_reward": "off"})).family.kwargs == {
        "sutton_barto_reward": False
    }


def test_another_trainers_name_leads_to_ours():
    with pytest.raises(axiomrl.SettingsError, match="unknown setting 'learning_rate'; did you mean 'lr'"):
        Config(learning_rate=0.1)
    with pytest.raises(axiomrl.SettingsError, match="unknown flag --ent-coef; did you mean --entropy-weight"):
        parse_flags(["--ent_coef=0.1"])


def test_those_names_are_the_manuals():
    rows = [
        line.split("|")[1:3]
        for line in (ROOT / "docs/switching.md").read_text().splitlines()
        if "| `" in line
    ]
    pairs = {
        (theirs, ours.replace("-", "_"))
        for left, right in rows
        for theirs in re.findall(r"\w+", left)
        for ours in re.findall(r"\w[\w-]*", right)
    }
    assert set(OURS.items()) <= pairs and not OURS.keys() & Config.model_fields.keys()


@pytest.mark.parametrize(("slots", "size"), [(4, 100_000), (20_000, 256)])
def test_a_network_that_cannot_fit_is_refused(slots, size, monkeypatch):
    class Entities(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (slots, 1)), Scores.action_space

        def reset(self, *, seed=None, options=None):
            return self.observation_space.low, {}

        def step(self, action):
            return self.observation_space.low, 0.0, True, False, {}

    monkeypatch.setattr("axiomrl.linux.available_memory", lambda: 10**9)
    kwargs = {"size": size, "masks": {"observation": None}}
    with pytest.raises(axiomrl.SettingsError, match=r"the buffers need.*--encoder-kwargs"):
        train_serially(env=Entities, encoder="set", encoder_kwargs=kwargs, minibatches=1)


def test_a_slip_in_a_setting_of_a_resume_is_named():
    train_serially(total_steps=32)
    with pytest.raises(axiomrl.SettingsError, match="unknown setting 'gama'; did you mean 'gamma'"):
        axiomrl.train(run_dir="run", total_steps=64, gama=0.9)
