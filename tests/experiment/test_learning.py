"""Short runs on envs with known answers. Serial runs repeat exactly, so these cannot be flaky.

benchmarks/scores/learning.py runs the probes at full length, on default settings, through the processes.
"""

from statistics import fmean

import numpy as np
import pytest

import axiomrl
from axiomrl.experiment.playing.evaluation import evaluate
from axiomrl.storage.checkpoints import open_checkpoint

QUICK = {
    "serial": True,
    "device": "cpu",
    "num_envs": 16,
    "rollout": 16,
    "minibatches": 4,
    "gae_lambda": 0.95,
    "lr": 3e-3,
    "total_steps": 10_000,
}


def greedy_score(env, **settings):
    run = axiomrl.train(env=env, **QUICK | settings)
    return fmean(each.episode_return for each in evaluate(open_checkpoint(run.dir), 100))


def in_mode(env, mode):
    return {"env": "tests.toy_envs:vectorized", "env_kwargs": {"env": env, "mode": mode}}


@pytest.mark.parametrize(
    "name",
    ["Quiz", "OffsetActions", "NestedObservation", "GridActions", "BoundedActions", "SparseMask", "HasChild"],
)
@pytest.mark.thorough_after(1)
def test_each_quiz_is_learned(name):
    assert greedy_score(f"tests.probes:{name}", total_steps=25_000 if "Bounded" in name else 10_000) >= 0.9


@pytest.mark.parametrize("algo", ["impala", "ppo", "a2c"])
def test_each_algorithm_learns(algo):
    assert greedy_score("tests.probes:Quiz", algo=algo) >= 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "tests.toy_envs:MixedActions", "lr": 1e-3, "total_steps": 25_000},
        {"env": "tests.toy_envs:Pixels", "lr": 3e-4, "total_steps": 2500, "critic": "shared"},
        {"env": "tests.toy_envs:Privileged", "critic_keys": "secret"},
        {"env": "tests.torch_parts:TensorQuiz"},
        in_mode("tests.probes:SparseMask", "SameStep"),
        in_mode("tests.probes:NestedObservation", "Disabled"),
    ],
    ids=lambda settings: str(settings.get("env_kwargs", settings["env"])),
)
@pytest.mark.thorough
def test_other_kinds_of_env_are_learned(settings):
    assert greedy_score(**settings) >= 0.9


@pytest.mark.parametrize(
    "env", [{"env": "tests.toy_envs:MaskInInfo"}, in_mode("tests.toy_envs:MaskInInfo", "SameStep")]
)
def test_a_mask_from_info_is_obeyed_also_with_recurrence(env):
    assert greedy_score(**env, rnn="gru", total_steps=1000) == pytest.approx(1)


@pytest.mark.parametrize("rnn", ["gru", "lstm", "mingru", "transformer"])
@pytest.mark.thorough_after(1)
def test_recall_is_learned_with_memory(rnn):
    small = {"rnn_size": 32, "hidden": 32, "critic": "shared", "num_envs": 64, "minibatches": 2, "lr": 0.01}
    assert greedy_score("tests.probes:Recall", rnn=rnn, total_steps=60_000, **small) >= 0.9


def test_recall_is_not_learned_without_memory():
    assert greedy_score("tests.probes:Recall") < 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "appo"},
        {"algo": "ppo"},
        {"normalize_returns": False, "lr": 0.01},
        in_mode("tests.probes:TimeLimited", "SameStep"),
    ],
    ids=["appo", "ppo", "raw returns", "same-step"],
)
@pytest.mark.thorough
def test_a_time_limit_bootstraps_from_the_true_final_observation(settings):
    run = axiomrl.train(
        **QUICK | {"env": "tests.probes:TimeLimited", "gamma": 0.9, "total_steps": 15_000} | settings
    )
    assert axiomrl.load(run.dir).value(np.ones(1)) == pytest.approx(10, abs=0.5)


@pytest.mark.thorough
def test_cartpole_is_solved_on_default_settings():
    run = axiomrl.train(serial=True, device="cpu")
    assert fmean(each.episode_return for each in evaluate(open_checkpoint(run.dir), 32)) >= 475
