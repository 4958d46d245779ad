"""Curiosity pulls towards what is new, in any units, and gives way to the env's reward."""

import pytest
import torch
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms.addons.addon import SIDE_ADVANTAGE
from tests.batches import acted_batch, flat_parameters, make_algorithm

CURIOUS = {"curiosity": "rnd", "hidden": 8, "minibatches": 2, "normalize_obs": False}


def test_novelty_is_the_standardised_error_on_the_next_observation():
    algorithm = make_algorithm("ppo", **CURIOUS)
    batch, curiosity = acted_batch(algorithm.policy), algorithm._addons["curiosity"]
    seen, valid = {"": batch["observation"][1:].flatten(0, 1)}, batch["valid"][:-1]
    errors = (curiosity.predictor(seen) - (3 * curiosity.target(seen)).sin()).square().mean(1)
    errors = errors.view_as(valid)[valid]
    assert_close(curiosity.novelty(batch)[:-1][valid], (errors - errors.mean()) / errors.std(correction=0))


def test_what_was_seen_some_batches_ago_is_still_less_new_than_what_never_was():
    algorithm = make_algorithm("ppo", **CURIOUS)
    batch, curiosity = acted_batch(algorithm.policy), algorithm._addons["curiosity"]
    places = torch.eye(4)
    for place in [0] * 3 + [1] * 6:
        curiosity.prepared(batch | {"observation": places[place].expand_as(batch["observation"])})
    earlier, _, *unseen = curiosity.errors({"observation": places})
    assert 10 * earlier < min(unseen)


@pytest.mark.parametrize("algo", ["appo", "pqn", "a2c"])
@pytest.mark.thorough_after(2)
def test_it_changes_what_is_learned_in_the_same_way_for_any_unit_of_reward(algo):
    def learned(unit, weight=0.0005):
        torch.manual_seed(0)
        algorithm = make_algorithm(algo, **CURIOUS, curiosity_weight=weight)
        for batch in [acted_batch(algorithm.policy) for _ in range(2)]:
            algorithm.update(batch | {"reward": unit * batch["reward"]}, 0)
        return flat_parameters(algorithm.policy.actor)

    usual = learned(1)
    assert_close(learned(2.0**20), usual)
    assert not usual.allclose(learned(1, weight=0), atol=1e-6, rtol=0)


def test_the_end_of_a_run_is_left_to_the_envs_reward():
    algorithm = make_algorithm("ppo", **CURIOUS)
    batch, curiosity = acted_batch(algorithm.policy), algorithm._addons["curiosity"]
    early, late = (curiosity.prepared(curiosity.before_update(batch, share)) for share in (0.1, 0.8))
    assert early[SIDE_ADVANTAGE].any() and not late[SIDE_ADVANTAGE].any()
    assert early["reward"].equal(batch["reward"])


@pytest.mark.thorough
@pytest.mark.parametrize("unit", [1, 1000])
def test_its_defaults_find_a_distant_goal_past_a_step_cost_and_then_go_straight_there(unit):
    """About one seed in six never finds it, and which ones do depends on the CPU's rounding."""
    settings = {"env": "tests.sparse_tasks:Maze", "env_kwargs": {"unit": unit}, "curiosity": "rnd"}
    runs = (axiomrl.train(**settings, serial=True, seed=seed) for seed in range(100, 106))
    assert any(run.episode_return > 0.5 * unit for run in runs)
