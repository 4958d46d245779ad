"""An env's own curriculum goes on from where it was, after a resume, a rebuild or an evaluation."""

import os
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import axiomrl
from axiomrl_ext.lab_env import LabEnv
from tests.controls.test_going_back import lose_the_learner
from tests.running import train_serially

TINY = {"hidden": [8], "epochs": 1, "minibatches": 1, "stagger": False}
ages = []  # of the first env, at each step that an env makes


class Ageing(gym.Env):
    """Its age is its steps over all episodes."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, age=0):
        self.age = age

    def state_dict(self):
        return {"age": self.age}

    def load_state_dict(self, state):
        self.age = state["age"]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        ages.append(self.age)
        return np.zeros(1, np.float32), 0.0, False, False, {}


class AgeingTogether:
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Ageing.observation_space, Ageing.action_space

    def __init__(self, num_envs, tensors):
        self.num_envs, self._library = num_envs, torch if tensors else np
        self.ages, self.common_step_counter = self._library.zeros(num_envs), 0

    def state_dict(self):
        return {"ages": self.ages}

    def load_state_dict(self, state):
        self.ages = state["ages"]

    def reset(self, *, seed=None, options=None):
        return self._library.zeros((self.num_envs, 1)), {}

    def step(self, actions):
        self.ages += self._library.ones(self.num_envs)
        self.common_step_counter += 1
        assert self.ages[-1] == self.common_step_counter
        ages.append(self.common_step_counter)
        ended = self.ages % 4 == 0
        return self.reset()[0], 0 * self.ages, ended, ended & False, {}

    def close(self):
        pass


@pytest.fixture(autouse=True)
def no_ages(monkeypatch):
    monkeypatch.setattr("axiomrl.learner.progress.REPORT_SECONDS", 0)
    ages.clear()


KINDS = [{"env": Ageing}, *({"env": AgeingTogether, "env_kwargs": {"tensors": on}} for on in (False, True))]


@pytest.mark.parametrize("kind", KINDS, ids=["single", "vector", "simulator"])
def test_a_resume_goes_on_from_the_envs_state_also_with_more_envs(kind):
    train_serially(**TINY, **kind, algo="ppo", total_steps=64)
    ages.clear()
    axiomrl.train(run_dir="run", num_envs=8, total_steps=128)
    assert sorted({*ages}) == list(range(17, 25))


@pytest.mark.parametrize("kind", KINDS[::2], ids=["single", "simulator"])
def test_a_rebuild_takes_the_envs_state_back_to_the_checkpoint(kind, monkeypatch):
    lose_the_learner(monkeypatch, at=96)
    run = train_serially(**TINY, **kind, algo="ppo", milestone_every=64, total_steps=128)
    assert (run.restarts, ages[-1], ages.count(17)) == (1, 32, 2 * ages.count(16))


@pytest.mark.thorough
def test_a_new_argument_or_attribute_wins_over_the_state_and_an_old_attribute_does_not():
    class Sets(axiomrl.Callback):
        def __init__(self, age):
            self.age = age

        def on_start(self, run):
            run.set_env_attr("age", self.age)

    train_serially(**TINY, env=Ageing, algo="ppo", callbacks=Sets(100), total_steps=32)
    changes = [{"callbacks": Sets(100)}, {"callbacks": Sets(200)}, {"env_kwargs": {"age": 300}}]
    for rollouts, (change, age) in enumerate(zip(changes, (116, 208, 308), strict=True), 2):
        axiomrl.train(run_dir="run", total_steps=32 * rollouts, **change)
        assert ages[-1] == age


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["raises", "dies"])
def test_an_env_or_a_worker_that_is_rebuilt_goes_on_from_its_latest_state(how):
    class Fails(Ageing):
        def step(self, action):
            if self.age == 200 and not Path("failed").exists():
                Path("failed").touch()
                os._exit(1) if how == "dies" else 1 / 0
            if self.age == 300:  # which an env that started again at 200 would not reach
                Path("old").touch()
            return super().step(action)

    settings = {"serial": False, "num_envs": 1, "num_workers": 1, "algo": "ppo", "total_steps": 400}
    assert train_serially(**TINY, **settings, env=Fails).restarts == 1
    assert Path("old").exists()


def test_a_labs_terrain_levels_come_back_and_the_reset_leaves_them_alone():
    class Terrain:
        terrain_origins = torch.arange(4.0).view(4, 1, 1)
        terrain_levels, terrain_types = torch.zeros(2, 2, dtype=torch.long)
        env_origins = torch.zeros(2, 1)

        def update_env_origins(self, env_ids, move_up, move_down):
            self.terrain_levels += 1

    terrain = Terrain()
    task = SimpleNamespace(num_envs=2, metadata={}, max_episode_length=9, episode_length_buf=torch.zeros(2))
    task.scene, task.close = SimpleNamespace(terrain=terrain), list
    task.reset = lambda seed: (terrain.update_env_origins(0, 0, 0), {})
    env = LabEnv(task, spaces.Dict(policy=Ageing.observation_space), Ageing.action_space, None)
    env.load_state_dict({"terrain_levels": torch.tensor([2, 7])})
    env.reset()
    assert env.state_dict()["terrain_levels"].tolist() == terrain.env_origins.flatten().tolist() == [2, 3]
    env.reset()
    assert terrain.terrain_levels.tolist() == [3, 4]
