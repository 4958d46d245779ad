"""A cost in the info is held under its limit, and decides which checkpoint is the best."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms.addons.addon import SIDE_ADVANTAGE
from axiomrl.algorithms.addons.costs import EpisodeCost, Multiplier
from axiomrl.storage.evaluations import Evaluations
from axiomrl.storage.folder import RunFolder
from tests.batches import acted_batch, make_algorithm
from tests.running import train_serially

TOLL = {"env": "tests.limited_tasks:Toll", "cost_key": "cost"}


def test_the_multiplier_is_stookes_pid_controller():
    multiplier, integral, before = Multiplier(), 0, 0
    for cost in (5, 30, 25, 28, 12, 2, 2, 2, 15):
        error = (cost - 10) / 10
        integral = max(0, integral + 0.2 * error)
        expected = max(0, 0.5 * error + integral + 0.3 * max(0, error - before))
        assert multiplier(torch.tensor(float(cost)), 10, (0.5, 0.2, 0.3)).item() == pytest.approx(expected)
        before = error


def test_a_limit_of_0_raises_the_multiplier_for_any_cost_and_keeps_it_without_one():
    multiplier = Multiplier()
    found = [multiplier(torch.tensor(cost), 0, (0, 0.1, 0)).item() for cost in (1e-6, 0.0, 1e6)]
    assert found == pytest.approx([0.3, 0.3, 0.6])


@pytest.mark.parametrize("staggered", [True, False])
def test_an_episodes_cost_is_estimated_from_batches_that_are_much_shorter(staggered):
    """Episodes have 50 steps, each of which costs 2. In lockstep, the estimate swings and errs high."""
    estimate, found = EpisodeCost(), []
    for batch in range(100):
        ages = (5 * batch + torch.arange(6)[:, None] + 3 * staggered * torch.arange(17)) % 51
        valid = (ages < 50) & (torch.arange(6) < 5)[:, None]
        found.append(estimate(torch.full((6, 17), 2.0), valid, ages == 50).item())
    assert max(found) < 200 and sum(found[-51:]) / 51 == pytest.approx(100, rel=0.05 if staggered else 0.25)


def test_the_costs_own_advantages_are_taken_from_the_rewards_times_the_multiplier():
    """An untrained critic gives 0, so with a lambda of 0 an advantage is the step's cost."""
    settings = {"cost_key": "cost", "cost_limit": 0, "cost_gains": (0, 0.5, 0), "gae_lambda": 0}
    algorithm = make_algorithm("ppo", **settings)
    batch = acted_batch(algorithm.policy)
    costs, valid = torch.rand_like(batch["reward"]), batch["valid"]
    found = algorithm._addons["cost_key"].prepared(batch | {"info/cost": costs})[SIDE_ADVANTAGE]
    assert_close(found[valid], -1.5 * costs[valid] / costs[valid].std(correction=0), atol=1e-4, rtol=1e-4)


def test_a_checkpoint_that_breaks_the_limit_is_never_the_best():
    train_serially(**TOLL, cost_limit=20, total_steps=200, checkpoint_seconds=1e-9, keep_checkpoints=9)
    evaluations = Evaluations(RunFolder(Path("run")), [])
    evaluations.checkpoints.best.unlink()
    kept = []
    files = sorted(evaluations.checkpoints.numbered("step"))
    for (steps, file), line in zip(files, [(9, 1), (2, 0), (8, 1), (3, 0), (1, 0)], strict=False):
        evaluations.add({"steps": steps, "mean_return": line[0], "over_cost_limit": line[1]})
        evaluations.keep_if_best(steps, file.read_bytes())
        kept.append((best := evaluations.checkpoints.read_best()) and best.counters.steps)
    assert kept == [None, files[1][0], files[1][0], files[3][0], files[3][0]]


@pytest.mark.parametrize("eval_every", [None, 100])
def test_a_run_that_never_keeps_its_limit_has_no_best_and_meets_no_target(eval_every):
    settings = {"wrappers": "tests.limited_tasks:Costly", "eval_every": eval_every, "target_return": -1}
    run = train_serially(**TOLL, cost_limit=5, **settings)
    assert run.steps >= 200 and run.metrics[-1]["over_cost_limit"] == 1
    with pytest.raises(axiomrl.SettingsError, match="--cost-limit"):
        axiomrl.load(run, best=True)


@pytest.mark.thorough
def test_a_rating_in_self_play_does_not_make_up_for_a_broken_limit():
    team = {"env": "tests.toy_games:EitherTeam", "env_kwargs": {"box": False, "masked": False, "cost": 1}}
    train_serially(**team, self_play=True, cost_key="cost", cost_limit=1)
    assert not Path("run/checkpoints/best.pt").exists()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (TOLL, "--cost-key needs --cost-limit"),
        ({"cost_limit": 0}, "--cost-limit needs --cost-key"),
        (TOLL | {"cost_limit": 1, "population": 2}, "--cost-key and --population"),
    ],
)
def test_half_a_limit_is_refused(settings, words):
    with pytest.raises(axiomrl.SettingsError, match=words):
        train_serially(**settings)


@pytest.mark.thorough
@pytest.mark.parametrize("toll", [1, 1e-4])
def test_the_policy_earns_what_the_limit_allows_in_any_unit_of_cost(toll):
    run = axiomrl.train(**TOLL, env_kwargs={"toll": toll}, cost_limit=8 * toll, serial=True, run_dir="run")
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert 5 < run.episode_return < 8 and last["over_cost_limit"] == 0
