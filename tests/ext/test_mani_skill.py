"""The mani_skill family, on a stand-in."""

from contextlib import nullcontext

import pytest
import torch

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.making.attributes import set_attributes
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.experiment.playing.play import play
from axiomrl.storage.checkpoints import open_checkpoint
from tests.ext.stand_in_packages import install_mani_skill
from tests.running import train_serially

ENV = "mani_skill:PickCube-v1"
AS_IF_ON_A_GPU = {"sim_backend": "physx_cuda"}


@pytest.fixture
def package(monkeypatch):
    install_mani_skill(monkeypatch)


def make(count, device, **kwargs):
    return EnvMaker.of(Config(env=ENV, env_kwargs=kwargs)).simulator(count, 0, device)


@pytest.mark.thorough
def test_training_raises_the_success_rate(package):
    """If success ended the episode, this discount would make hovering beside the goal worth far more."""
    rates = []

    class Rates(axiomrl.Callback):
        every_episodes = 64

        def on_episodes(self, run, episodes):
            rates.append(episodes["info/episode/success_once"])

    settings = {"num_envs": 64, "rollout": 25, "minibatches": 4, "hidden": 32, "lr": 0.01, "gamma": 0.97}
    train_serially(env=ENV, env_kwargs=AS_IF_ON_A_GPU, total_steps=32_000, callbacks=Rates(), **settings)
    assert rates[0] < 0.6 and rates[-1] > 0.95
    assert axiomrl.evaluate("run", episodes=64)["info/episode/success_once"] > 0.95

    frames = []
    play(open_checkpoint("run"), lambda fps: nullcontext(frames.append), 1, False, 0)
    assert len(frames) == 50 and frames[0].shape == (16, 16, 3)


@pytest.mark.parametrize(("rebuilds", "ends"), [(0, True), (1, False)])
def test_a_task_that_can_only_fail_ends_when_it_does_unless_its_scenes_are_rebuilt(package, rebuilds, ends):
    env = make(2, "cuda:0", outcome="fail", reconfiguration_freq=rebuilds)
    env.reset()
    assert env.step(torch.tensor([[50.0, 0], [0, 0]]))[2].tolist() == [ends, False]


@pytest.mark.parametrize(
    ("device", "has_gpu", "backends"),
    [
        ("cuda:1", True, ("physx_cuda:1", "cuda:1")),
        ("cpu", True, ("physx_cuda:0", "cuda:0")),
        ("cpu", False, ("physx_cpu", "gpu")),
    ],
)
def test_one_env_gets_the_gpus_physics_where_there_is_one(package, device, has_gpu, backends, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert make(1, device).unwrapped.backends == backends


def test_attributes_reach_the_task(package):
    set_attributes(env := make(2, "cuda:0"), {"limit": 9})
    assert env.unwrapped.limit == 9


@pytest.mark.parametrize(
    ("env", "message"),
    [(ENV, "steps 4 envs only on a CUDA device"), ("mani_skill:PickCube", "did you mean 'PickCube-v1'")],
)
def test_what_cannot_work_is_named(package, env, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(env=env)


def test_without_the_package_it_says_what_to_install():
    with pytest.raises(axiomrl.SettingsError, match="pip install mani_skill"):
        axiomrl.train(env=ENV)
