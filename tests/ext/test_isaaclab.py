"""The isaaclab family, on stand-ins for versions 2 and 3."""

import signal
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.storage.checkpoints import open_checkpoint
from axiomrl_ext.families import isaaclab
from tests.ext.stand_in_packages import IsaacLab, IsaacTask
from tests.running import metrics_of, train_serially

TINY = {"hidden": 8, "epochs": 1, "minibatches": 1, "total_steps": 64}


@pytest.fixture
def lab(request, monkeypatch):
    isaaclab._start_version_2.cache_clear()
    return IsaacLab(monkeypatch, getattr(request, "param", 2))


both_versions = pytest.mark.parametrize("lab", [2, 3], indirect=True)


def make(env, **kwargs):
    made = EnvMaker.of(Config(env=env, env_kwargs=kwargs)).simulator(3, 7, "cpu")
    made.reset(seed=0)
    return made


@both_versions
def test_a_task_trains_logs_its_terms_resumes_and_is_evaluated_on_whole_episodes(lab, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["axiomrl-run", "--seed", "3"])
    before = signal.getsignal(signal.SIGTERM)
    train_serially(env=lab.add_task({}), env_kwargs={"rewards.alive.weight": 2.0}, **TINY)
    assert lab.apps == [({"headless": True, "device": "cpu"}, [])] and len(sys.argv) == 3
    (task,) = IsaacTask.made
    assert (task.num_envs, task.cfg.sim.device, task.is_closed) == (4, "cpu", True)
    assert ("final_obs" in task.extras) == (lab.version == 3) and signal.getsignal(signal.SIGTERM) == before
    last = metrics_of("run")[-1]
    assert (last["episode_return"], last["info/Episode_Reward/alive"]) == (10, 2)

    axiomrl.train(run_dir="run", total_steps=128)
    assert (len(IsaacTask.made[1].actions), IsaacTask.made[1].common_step_counter) == (16, 32)
    assert axiomrl.evaluate("run", episodes=8)["mean_length"] == 5


@pytest.mark.parametrize(
    ("agent", "hidden"),
    [
        (None, ("proprio", "perception")),
        ({}, ("proprio", "perception")),
        ({"obs_groups": {"actor": ["policy", "proprio"], "critic": ["perception"]}}, ("perception",)),
        ({"obs_groups": {"policy": ["policy", "proprio", "perception"]}}, ()),
    ],
)
def test_the_actor_sees_the_groups_that_the_task_gives_it(lab, agent, hidden):
    train_serially(env=lab.add_task(agent, groups=("policy", "proprio", "perception")), **TINY)
    assert open_checkpoint("run").config.critic_keys == hidden


@pytest.mark.parametrize("is_finite", [False, True])
def test_the_time_limit_of_a_finite_horizon_is_a_true_end(lab, is_finite):
    env = make(lab.add_task(is_finite_horizon=is_finite), episode_length_s=0.2)
    flags = [[bool(flag.all()) for flag in env.step(torch.zeros(3, 2))[2:4]] for _ in range(2)]
    assert flags == [[False, False], [is_finite, True]]


@pytest.mark.parametrize(("clip", "taken", "bound"), [(None, 500, np.inf), (1.0, 1, 1), (100, 100, np.inf)])
def test_actions_are_clipped_as_the_task_says_and_never_scaled_up(lab, clip, taken, bound):
    env = make(lab.add_task({"clip_actions": clip}))
    env.step(torch.tensor([[500, -0.5]] * 3))
    assert env.env.actions[0].tolist() == [[taken, -0.5]] * 3 and env.single_action_space.high[0] == bound


def test_a_discrete_action_comes_as_a_column(lab):
    train_serially(env=lab.add_task(action_space=spaces.Discrete(3)), **TINY)
    assert IsaacTask.made[0].actions[0].shape == (4, 1)


@pytest.mark.parametrize("may", [True, False])
def test_episodes_are_staggered_unless_the_task_forbids_it(lab, may):
    train_serially(env=lab.add_task({"init_at_random_ep_len": may}), **TINY)
    assert len(IsaacTask.made[0].episode_length_buf.unique()) == (4 if may else 1)


def test_kwargs_reach_nested_fields_and_keys_that_hold_dots(lab):
    task = lab.add_task(noise={"std": {".*_hip": 0.1, ".*_knee": 0.2}, "range": (0, 1)})
    env = make(task, **{"noise.std..*_hip": 0.3, "noise": {"range": [1, 2]}})
    assert env.env.cfg.noise == {"std": {".*_hip": 0.3, ".*_knee": 0.2}, "range": (1, 2)}


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"episode_lenght_s": 1}, "has no episode_lenght_s; did you mean 'episode_length_s'"),
        ({"rewards": {"upright": {"weight": 1}}}, "has no rewards.upright; there it has alive"),
        ({"seed.value": 1}, "cannot set seed: use --seed"),
        ({"scene": {"num_envs": 8}}, "cannot set scene.num_envs: use --num-envs"),
        ({"rewards.alive.func": 1}, "cannot set rewards.alive.func: it is code"),
        ({"rewards": {"alive": {"weight": ["os:getpid"]}}}, "cannot give Isaac Lab text"),
    ],
)
def test_kwargs_that_do_not_fit_are_refused(lab, kwargs, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        make(lab.add_task(), **kwargs)


@pytest.mark.parametrize(
    ("lab", "typed", "meant"),
    [(2, "Isaac-Ant", "Isaac-Ant-v0"), (3, "Isaac-Ant-v0", "Isaac-Ant")],
    indirect=["lab"],
)
def test_the_other_versions_name_of_a_task_gets_a_hint(lab, typed, meant):
    lab.add_task()
    with pytest.raises(axiomrl.SettingsError, match=f"no task '{typed}'; did you mean '{meant}'"):
        make(f"isaaclab:{typed}")


def test_a_task_with_many_agents_is_refused(lab):
    with pytest.raises(axiomrl.SettingsError, match="has many agents"):
        make(lab.add_task(possible_agents=["cart", "pendulum"]))


def test_without_the_package_it_says_what_to_install():
    with pytest.raises(axiomrl.SettingsError, match="Install Isaac Lab as its manual says"):
        axiomrl.train(env="isaaclab:Isaac-Ant")
