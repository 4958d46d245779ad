import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.pbt_ranges import ranges_of
from axiomrl.learner.trainer import Trainer
from axiomrl.runtime.job import member_device
from tests.batches import acted_batch, make_algorithm
from tests.running import latest_checkpoint, metrics_of, train_serially

WIDE = {
    "env": "tests.probes:Quiz",
    "population": 4,
    "num_envs": 16,
    "epochs": 1,
    "minibatches": 2,
    "population_ranges": {"lr": [1e-7, 1e-2]},
}


def record():
    return json.loads(Path("run/population.json").read_text())


@pytest.mark.thorough
def test_the_worst_copies_the_best_and_the_winners_schedule_reads_back_after_a_resume():
    train_serially(**WIDE, total_steps=2500, population_every=1000)
    earlier = record()["changes"]
    run = train_serially(**WIDE, total_steps=5500)
    changes, members = record()["changes"], record()["members"]
    assert (changes[:2], len(changes)) == (earlier, 5)
    assert 5500 <= run.steps < 5700
    for change in changes:
        assert change["scores"][change["copied"]] == max(change["scores"])
        assert change["scores"][change["member"]] == min(change["scores"])
    for index, member in enumerate(members):
        first, *later = member["schedule"]
        assert (first["steps"], member["schedule"][-1]["member"]) == (0, index)
        for before, step in zip(member["schedule"], later, strict=False):
            (change,) = (each for each in changes if each["steps"] == step["steps"])
            assert (change["copied"], change["settings"]) == (before["member"], step["settings"])
        assert metrics_of("run")[-1][f"member/{index}/lr"] == member["schedule"][-1]["settings"]["lr"]

    best = max(range(4), key=lambda index: members[index]["score"])
    observation = np.ones(axiomrl.load("run")._layout.observations[0].shape)
    values = [axiomrl.load("run", member=index).value(observation) for index in range(4)]
    assert axiomrl.load("run").value(observation) == values[best] != values[best - 1]
    with pytest.raises(axiomrl.SettingsError, match="numbered 0 to 3"):
        axiomrl.load("run", member=4)


@pytest.mark.thorough
def test_each_member_learns_from_its_own_envs_at_its_own_rate():
    wider = WIDE | {"population_ranges": {"lr": [1e-7, 1]}}
    train_serially(**wider, total_steps=4000, population_every=10**9, lr_schedule="constant")
    members = record()["members"]
    rates = [member["schedule"][0]["settings"]["lr"] for member in members]
    assert [metrics_of("run")[-1][f"policy/{index}/lr"] for index in range(4)] == pytest.approx(rates)
    assert members[np.argmax(rates)]["score"] > members[np.argmin(rates)]["score"] + 0.2


def test_a_copy_takes_weights_normalisers_and_optimiser_and_ignores_its_former_selfs_rows():
    algorithms = [make_algorithm(), make_algorithm()]
    trainer = Trainer(PolicyMap({"shared": algorithms[0].policy.layout}, {}, 2), algorithms)
    batch = acted_batch(algorithms[0].policy) | {"version": torch.full((9, 6), 6)}
    trainer.update(batch, 0, bool)
    trainer.copy(0, 1, {"lr": 0.5}, version=7)
    for part in ("policy", "optimizer"):
        torch.testing.assert_close(*(each.state_dict()[part] for each in algorithms), rtol=0, atol=0)
    assert np.array_equal(*np.split(trainer.weights(), 2))
    statistics = trainer.review(trainer.update(batch, 0, bool))
    assert (statistics["policy/1/lr"], statistics["policy/1/gradient_norm"]) == (0.5, 0)
    assert statistics["policy/0/gradient_norm"] > 0


@given(st.integers(0, 1000))
def test_settings_stay_in_their_ranges_and_always_move(seed):
    asked = {"lr": ["1e-5", 1e-2], "gamma": [0.9999, 0.9], "entropy-weight": [0, 0.1]}
    rng = np.random.default_rng(seed)
    for each in ranges_of(Config(population_ranges=asked)):
        values = [each.draw(rng), each.low, each.high]
        assert all(
            each.low <= (moved := each.perturb(value, rng)) <= each.high and moved != value
            for value in values
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"population_ranges": {"hidden": [1, 2]}}, "'hidden' is not one of lr"),
        ({"population_ranges": {"gamma": [0.5, 2]}}, "gamma cannot be 2"),
        ({"population_ranges": {"lr": 0.1}}, r"lr must be \[lowest, highest\]"),
        ({"population_metric": "reward"}, "population_metric must be"),
        ({"batch_size": 40}, "--rollout x --population"),
    ],
)
def test_bad_ranges_and_metrics_are_refused(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**WIDE | settings)
    assert not Path("run").exists()


@pytest.mark.thorough
def test_a_metric_can_be_one_to_lower():
    train_serially(**WIDE, population_metric="-episode_return", total_steps=1500, population_every=1000)
    (change,) = record()["changes"]
    assert change["scores"][change["copied"]] == min(change["scores"]) < max(change["scores"])


def test_members_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [member_device("cuda", member) for member in range(4)] == ["cuda:0", "cuda:1", "cuda:2", "cuda:0"]
    assert member_device("cuda:1", 2) == "cuda:1"


@pytest.mark.thorough
def test_a_population_of_several_policies_survives_the_death_of_a_worker_and_of_the_learner(launch):
    flags = (
        "--env",
        "tests.toy_games:Unlike",
        "--population",
        2,
        "--num-envs",
        8,
        "--num-workers",
        2,
        "--minibatches",
        1,
    )
    run = launch(*flags, "--total-steps", "1e9", "--population-every", 500, "--checkpoint-seconds", 0.2)
    run.wait_for_progress().child("w1").kill()
    run.wait_for_output("The worker was rebuilt")
    run.wait_for_progress().child("learner").kill()
    run.wait_for_output("being rebuilt")
    run.wait_for_progress().interrupt()
    steps = [change["steps"] for change in record()["changes"]]
    assert steps == sorted(set(steps)) != []
    assert (run.summary["restarts"], len(latest_checkpoint("run")["algorithms"])) == (2, 4)
