"""What the release of format 4 stored opens whole, acts as it did, and resumes."""

import json
import shutil

import numpy as np
import pytest
import torch

import axiomrl
from tests.released import format_4
from tests.released.comparing import assert_weights_are_kept, hold_returns_still
from tests.running import ROOT, latest_checkpoint, metrics_of, train_serially

STORED = ROOT / "tests/fixtures/second-release"
ANSWERS = json.loads((STORED / "answers.json").read_text())


def resumed_without_learning(name, steps=1, **settings):
    shutil.copytree(STORED / name, "run")
    total_steps = metrics_of("run")[-1]["steps"] + steps
    return axiomrl.train(
        run_dir="run", total_steps=total_steps, lr=1e-12, target_rate=1e-12, trust_code=True, **settings
    )


@pytest.mark.parametrize("name", format_4.RUNS)
@pytest.mark.thorough_after(3)
def test_a_stored_run_acts_as_it_did_and_resumes_with_its_weights_and_replay(name, caplog, monkeypatch):
    hold_returns_still(monkeypatch)
    # The env's files have been edited since, outside the env, and that would set the replay aside.
    monkeypatch.setattr("axiomrl.runtime.saved_replays.task_began", lambda _: -1)
    assert format_4.answers(STORED / name) == pytest.approx(ANSWERS[name], rel=1e-4)
    before, run = latest_checkpoint(STORED / name), resumed_without_learning(name)
    assert run.gradient_steps > before["tally"]["gradient_steps"] and "filled afresh" not in caplog.text
    assert_weights_are_kept(before["algorithms"][0], latest_checkpoint("run")["algorithms"][0])
    assert axiomrl.train(run_dir="run", total_steps=run.steps + 1).steps > run.steps
    assert "filled afresh" not in caplog.text


def test_an_int16_action_keeps_the_range_that_its_weights_were_trained_for():
    """It orders about half of 32,767, five times. A new run starts by ordering about 0."""
    assert resumed_without_learning("appo", 600).episode_return > 50_000
    assert train_serially(**format_4.RUNS["appo"], run_dir="new").episode_return < 5100


@pytest.mark.parametrize("start", [{"init_parts": "all"}, {"algo": "dagger", "std_speed": 1}], ids=str)
def test_such_an_action_is_lent_and_taught_in_the_envs_units(start):
    """It orders 16,439. A student, whose unit is 1, can only set out towards that."""
    source = {"teacher" if "algo" in start else "init_from": STORED / "appo"}
    run = train_serially(**format_4.RUNS["appo"] | start | source)
    if "algo" in start:
        assert run.metrics[-1]["policy_loss"] == pytest.approx(16_400**2, rel=0.1)
    else:
        assert axiomrl.load(run).act([1.0, 1.0]).item() == pytest.approx(16_439, rel=0.2)


def test_sac_keeps_its_unit_and_so_its_temperature():
    resumed_without_learning("sac")
    then, now = (latest_checkpoint(run)["algorithms"][0] for run in (STORED / "sac", "run"))
    assert now["policy"]["reward_unit.size"] == then["policy"]["reward_unit.size"]


def test_self_play_keeps_each_opponents_weights():
    (stored, *_), policy = (
        latest_checkpoint(STORED / "self-play")["coach"]["pool"],
        axiomrl.load(STORED / "self-play").policy,
    )
    resumed_without_learning("self-play", opponent_every=10**6)
    (weights,) = latest_checkpoint("run")["population"]["pool"][0]["weights"]
    old = latest_checkpoint(STORED / "self-play")["algorithms"][0]["policy"]
    pieces = dict(zip(old, stored["weights"].split([tensor.numel() for tensor in old.values()]), strict=True))
    assert list(weights) == list(policy.state_dict())
    for name, _ in policy.named_parameters():
        torch.testing.assert_close(weights[name].flatten(), pieces[name], atol=0, rtol=0)


def test_its_normalisers_are_lent_to_a_new_run():
    train_serially(**format_4.RUNS["pqn"], init_from=STORED / "pqn", init_parts="normalizers", total_steps=1)
    then, now = (latest_checkpoint(run)["algorithms"][0]["policy"] for run in (STORED / "pqn", "run"))
    assert np.greater(*(weights["inputs.0.normalizer.count"].item() for weights in (now, then)))
