"""Evaluation beside training, and stopping at a return."""

import time
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.storage.checkpoints import open_checkpoint
from axiomrl.storage.folder import read_lines
from tests.running import SMALL, train_serially, weights_of
from tests.toy_envs import Paid, PaysForOne

EVALUATIONS = Path("run/evaluations.jsonl")


@pytest.mark.thorough
def test_the_best_checkpoint_is_that_of_the_best_evaluation_and_evaluating_changes_no_weight():
    class PaysLessEachTime(PaysForOne):
        def step(self, action):
            return super().step(action)[0], -abs(len(read_lines(EVALUATIONS)) - 1), True, False, {}

    run = train_serially(env=PaysForOne, eval_env=PaysLessEachTime, eval_every=64, total_steps=224)
    results = [(line["steps"], line["mean_return"]) for line in read_lines(EVALUATIONS)]
    assert results == [(64, -1), (128, 0), (192, -1), (run.steps, -2)]
    assert open_checkpoint("run", best=True).counters.steps == 128
    train_serially(env=PaysForOne, total_steps=224, run_dir="unwatched")
    assert torch.equal(weights_of("run"), weights_of("unwatched"))


@pytest.mark.thorough
def test_training_goes_on_while_an_evaluation_is_held_up_and_stops_at_its_return():
    class Waits(Paid):
        def step(self, action):
            Path("evaluating").touch()
            while not Path("go on").exists():
                time.sleep(0.01)
            return super().step(action)

    held_up_at = []

    def release(run, metrics):
        held_up_at.extend([run.steps] * Path("evaluating").exists())
        if len(held_up_at) > 1:
            Path("go on").touch()

    evaluation = {"eval_env": Waits, "eval_env_kwargs": {"wage": 9}, "eval_every": 500, "target_return": 9}
    run = axiomrl.train(env=Paid, callbacks=release, total_steps=10**9, run_dir="run", **SMALL | evaluation)
    results = read_lines(EVALUATIONS)
    assert (run.status, run.episode_return, results[-1]["steps"]) == ("finished", 1, run.steps)
    assert {line["mean_return"] for line in results} == {9}
    assert results[0]["steps"] < held_up_at[1]
    assert not Path("run/unevaluated").exists()


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.thorough
def test_an_evaluation_that_fails_does_not_cost_the_run(serial, caplog):
    settings = {
        "env": Paid,
        "eval_env_kwargs": {"breaks_on_step": True},
        "eval_every": 1000,
        "serial": serial,
    }
    assert train_serially(**settings).status == "finished"
    assert "Skipping the evaluation at step" in caplog.text
    assert "assert not self.breaks_on_step" in caplog.text


@pytest.mark.thorough
def test_a_target_return_stops_a_run_only_on_a_hundred_episodes():
    assert train_serially(env=Paid, target_return=1, milestone_every=16, total_steps=10**9).steps in range(
        100, 200
    )
    assert train_serially(env=Paid, target_return=2, milestone_every=16, run_dir="never").steps >= 200


def test_an_evaluation_env_with_other_spaces_is_refused_at_the_start():
    with pytest.raises(axiomrl.SettingsError, match="spaces of the evaluation env"):
        train_serially(eval_env=Paid, eval_every=10)
