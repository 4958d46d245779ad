import math

import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from tests.batches import acted_batch, flat_parameters, make_algorithm, make_policy

every_algorithm = pytest.mark.parametrize("algo", ["appo", "impala", "ppo", "a2c"])
RICH = {
    "observations": spaces.Dict(
        picture=spaces.Box(0, 255, (10, 10, 3), "uint8"),
        level=spaces.Discrete(3),
        speed=spaces.Box(-1, 1, (2,)),
        action_mask=spaces.MultiBinary(5),
    ),
    "actions": spaces.Tuple((spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,)))),
}


@every_algorithm
@pytest.mark.parametrize("epochs", [1, 2])
def test_one_sample_in_a_minibatch_gives_no_nan(algo, epochs):
    algorithm = make_algorithm(algo, minibatches=3, epochs=epochs)
    statistics = algorithm.update(acted_batch(algorithm.policy, rollout=1, columns=3, ending=0), 0)
    assert all(value.isfinite() for value in statistics.values())
    assert statistics["skipped_steps"] == 0


@every_algorithm
def test_a_batch_with_no_valid_row_changes_nothing(algo):
    algorithm = make_algorithm(algo)
    algorithm.update(acted_batch(algorithm.policy), 0)  # so that Adam has momentum
    before = [
        each.clone() for each in (*algorithm.policy.state_dict().values(), *algorithm.optimizer.tensors)
    ]
    assert algorithm.update(acted_batch(algorithm.policy, ending=1), 0)["skipped_steps"] == 0
    assert_close(
        [*algorithm.policy.state_dict().values(), *algorithm.optimizer.tensors], before, atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("algo", "ratio", "weight"),
    [("appo", 0.9, 0.9), ("appo", 1.1, 1.1), ("appo", 1.3, 0), ("impala", 0.5, 0.5), ("impala", 2, 1)],
)
def test_the_importance_ratio_is_applied_once(algo, ratio, weight):
    algorithm = make_algorithm(algo)
    log_ratio = torch.full((2, 1), math.log(ratio), requires_grad=True)
    rewards, valid = torch.tensor([[3.0], [0.0]]), torch.tensor([[True], [False]])
    advantages = algorithm.targets(rewards, torch.zeros(2, 1), valid, log_ratio.detach()).advantages
    algorithm.objective(log_ratio, advantages)[0].backward()
    assert log_ratio.grad[0].item() == pytest.approx(3 * weight)


def test_vtrace_finds_large_values_through_return_normalisation():
    algorithm = make_algorithm("appo", gamma=0.5, lr=0.01, lr_schedule="constant", minibatches=1, epochs=1)
    for _ in range(150):
        batch = acted_batch(algorithm.policy, rollout=4, columns=16, ending=0)
        algorithm.update(batch | {"reward": torch.full_like(batch["reward"], 1000)}, 0)
    assert batch["acted_value"].mean().item() == pytest.approx(2000, rel=0.02)


def test_a_nan_loss_reaches_neither_weights_nor_normalisers_nor_adam():
    algorithm = make_algorithm(minibatches=1)
    batch = acted_batch(algorithm.policy, ending=0)
    batch["reward"][0, 0] = batch["observation"][1, 1, 1] = math.nan
    before = flat_parameters(algorithm.policy)
    assert algorithm.update(batch, 0)["skipped_steps"] == algorithm.settings.epochs
    assert torch.equal(flat_parameters(algorithm.policy), before)
    state = algorithm.state_dict()
    moments = state["optimizer"]["means"] + state["optimizer"]["squares"]
    assert all(each.isfinite().all() for each in [*state["policy"].values(), *moments])


def test_rewards_are_clipped_on_request():
    algorithm = make_algorithm(reward_clip=1, gamma=0)
    batch = acted_batch(algorithm.policy)
    algorithm.update(batch | {"reward": torch.full_like(batch["reward"], 50)}, 0)
    assert algorithm.policy.returns.mean.item() == pytest.approx(1, abs=1e-3)


def test_an_update_ends_early_when_asked_to_stop():
    algorithm = make_algorithm(epochs=5, minibatches=2)
    algorithm.update(acted_batch(algorithm.policy), 0, lambda: algorithm.gradient_steps == 3)
    assert algorithm.gradient_steps == 3


@pytest.mark.parametrize(
    ("schedule", "target", "expected"),
    [("constant", 1, 0.01), ("linear", 1, 0.0025), ("kl", 100, 0.015), ("kl", 1e-12, 0.01 / 1.5)],
)
def test_learning_rate_schedules(schedule, target, expected):
    algorithm = make_algorithm(lr=0.01, lr_schedule=schedule, kl_target=target)
    algorithm.review({"kl": algorithm.update(acted_batch(algorithm.policy), 0)["kl"].item()})
    assert algorithm.update(acted_batch(algorithm.policy), 0.75)["lr"].item() == pytest.approx(expected)


def test_the_optimizer_is_torchs_adam_with_clipping_also_for_convolutions():
    ours = make_algorithm(**RICH, max_grad_norm=0.01, lr=0.01)
    reference = make_policy(**RICH)
    reference.load_state_dict(ours.policy.state_dict())
    adam = torch.optim.Adam(reference.parameters(), 0.01, eps=1e-5)
    for _ in range(3):
        batch = acted_batch(reference)
        ours.optimizer.step(sum(each.mean() for each in ours.policy(batch)[1:]))
        adam.zero_grad()
        sum(each.mean() for each in reference(batch)[1:]).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.01)
        adam.step()
    assert_close(flat_parameters(ours.policy), flat_parameters(reference), atol=2e-4, rtol=0)


def test_advantages_that_are_worked_out_again_are_those_of_a_second_update_on_the_same_batch():
    plain = {"minibatches": 1, "normalize_obs": False, "normalize_returns": False, "lr": 0.02}

    def learned(updates, **settings):
        torch.manual_seed(0)
        algorithm = make_algorithm("appo", **plain, **settings)
        batch = acted_batch(algorithm.policy)
        for _ in range(updates):
            algorithm.update(batch, 0)
        return flat_parameters(algorithm.policy)

    twice = learned(2, epochs=2)
    assert learned(1, epochs=4, recompute_every=2).allclose(twice, atol=1e-4)
    assert not learned(1, epochs=4).allclose(twice, atol=1e-3)
