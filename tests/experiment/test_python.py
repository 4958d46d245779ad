"""What only the Python interface offers: objects as settings, callbacks, and parts of the user's own."""

import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
import torch

import axiomrl
from axiomrl.algorithms import PPO
from axiomrl.envs.making.attributes import set_attributes
from axiomrl.experiment.playing.evaluation import evaluate
from axiomrl.storage.checkpoints import open_checkpoint
from tests.running import SMALL, checkpoint_steps, metrics_of, train_serially
from tests.toy_envs import Paid

# Run from standard input, where, as in a notebook, there is no file that a child could import.
CELL = """
import axiomrl, gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Paying(CartPoleEnv):
    def __init__(self, wage):
        super().__init__()
        self.wage = wage

    def step(self, action):
        return super().step(action)[0], self.wage, False, False, {}

def curriculum(run, metrics):
    if metrics["episode_return"] == 30:
        run.stop()
    elif metrics["episode_return"] == 21:
        run.set_env_attr("wage", 10)

wage = 7
run = axiomrl.train(
    env=lambda: Paying(wage), wrappers=lambda env: gym.wrappers.TimeLimit(env, 3), callbacks=[curriculum],
    total_steps=10**9, max_seconds=100, num_workers=2, num_envs=8, device="cpu", run_dir="run",
)
print(run.status, run.episode_return)
"""


@pytest.mark.thorough
def test_a_lambda_trains_in_workers_under_a_curriculum_and_its_run_opens_in_another_process():
    assert subprocess.check_output([sys.executable], input=CELL, text=True) == "finished 30.0\n"
    assert [episode.episode_return for episode in evaluate(open_checkpoint("run"), 2)] == [21, 21]
    steps = checkpoint_steps("run")[-1]
    assert axiomrl.train(run_dir="run", serial=True, total_steps=steps + 1).steps > steps
    with pytest.raises(axiomrl.SettingsError, match="was a Python object"):
        axiomrl.train("run/config.yaml", serial=True)


def test_a_class_that_can_be_imported_is_stored_by_its_path():
    assert axiomrl.Config(env=Paid).env == "tests.toy_envs:Paid"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Paid()}, "give the class, or a function"),
        ({"algo": Paid}, "must subclass"),
        ({"callbacks": [axiomrl.Callback]}, "an instance of"),
    ],
)
def test_the_wrong_kind_of_object_is_refused(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**settings)


class Diary(axiomrl.Callback):
    def __init__(self):
        self.entries = []

    def on_start(self, run):
        run.set_env_attr("wage", 5)

    def on_report(self, run, metrics):
        self.entries.append(metrics)

    def on_checkpoint(self, run, path):
        self.entries.append(open_checkpoint(path).counters.steps)

    def on_end(self, run):
        self.entries.append("end")


def test_a_callback_sees_every_report_and_checkpoint_and_may_set_attributes_before_the_first_step():
    run = train_serially(env=Paid, callbacks=(diary := Diary()), milestone_every=100, total_steps=250)
    assert [each for each in diary.entries if isinstance(each, dict)] == metrics_of("run")
    assert [each for each in diary.entries if not isinstance(each, dict)] == [*checkpoint_steps("run"), "end"]
    assert {line["episode_return"] for line in metrics_of("run")} == {5} == {run.episode_return}


def test_an_exception_in_a_callback_comes_through_once_the_run_is_saved():
    with pytest.raises(ZeroDivisionError):
        train_serially(callbacks=lambda run, metrics: 1 / 0, total_steps=10**9)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["steps"]) == ("failed", checkpoint_steps("run")[-1])


def test_attributes_reach_the_layer_that_has_them_and_an_unknown_one_is_named(caplog):
    single, vector = gym.make("CartPole-v1"), gym.make_vec("CartPole-v1", 2, "sync")
    for env in (single, vector):
        set_attributes(env, {"gravity": 1.6})
    assert (single.unwrapped.gravity, *vector.get_attr("gravity")) == (1.6, 1.6, 1.6)
    set_attributes(single, {"gravitas": 1})
    assert "no attribute 'gravitas'" in caplog.text


@pytest.mark.thorough
def test_a_users_algorithm_and_extra_loss_decide_what_is_learned():
    class Contrary(PPO):
        def objective(self, log_ratio, advantages):
            return -super().objective(log_ratio, advantages)

    def prefers(**settings):
        run = train_serially(**quick | settings)
        return axiomrl.load(run.dir).act([0, 0])

    def dislikes_one(policy, minibatch, output):
        return torch.where(minibatch["action"][..., 0] == 1, 20, -20) * output.log_prob.exp()

    quick = {"total_steps": 320, "lr": 0.01, "minibatches": 1, "env": "tests.toy_envs:PaysForOne"}
    assert prefers(algo="ppo", run_dir="plain") == 1
    assert prefers(algo=Contrary, run_dir="contrary") == 0
    assert prefers(algo="ppo", extra_loss=dislikes_one, run_dir="extra") == 0
    assert metrics_of("extra")[-1]["extra_loss"] < 0
    assert metrics_of("contrary")[-1]["policy_lag"] == 0


@pytest.mark.parametrize("placement", [{"serial": True}, {"num_workers": 2}])
@pytest.mark.thorough_after(1)
def test_the_sampler_gives_trajectories_and_follows_changes_to_its_policy(placement):
    with axiomrl.Sampler(env="tests.toy_envs:Counting", total_steps=400, **SMALL | placement) as sampler:
        first = next(sampler)
        kept = first["observation"].clone()
        sampler.policy.head.choices.logits.bias.data.copy_(torch.tensor([-50.0, 50.0]))
        batches = [first, *sampler]
    assert torch.equal(first["observation"], kept)
    assert sum((~batch["final"][:-1]).sum() for batch in batches) == sampler.steps >= 400
    for batch in batches:
        valid, action = batch["valid"], batch["action"][..., 0]
        assert torch.equal(batch["reward"][valid], (batch["observation"][..., 1] + action / 2)[valid])
        assert (action[valid & (batch["version"] > 0)] == 1).all()
    assert set(sampler.env_actions(first["action"][first["valid"]]).tolist()) == {0, 1}
    assert batches[-1]["version"][:-1].max() > 0
    assert sampler.episode_return > 0


@pytest.mark.parametrize("name", ["axiomrl-w", "axiomrl-inf"])
@pytest.mark.thorough
def test_the_sampler_goes_on_after_a_kill(name):
    def named():
        return [each for each in psutil.Process().children(True) if each.name().startswith(name)]

    with axiomrl.Sampler(
        env="tests.toy_envs:Counting", num_workers=1, inference="central", **SMALL
    ) as sampler:
        next(sampler)
        (victim,) = named()
        victim.kill()
        for batch in islice(sampler, 10):  # more than can have been waiting
            expected = batch["observation"][..., 1] + batch["action"][..., 0] / 2
            assert torch.equal(batch["reward"][batch["valid"]], expected[batch["valid"]])
        (successor,) = named()
        assert successor.pid != victim.pid
    assert not named()
