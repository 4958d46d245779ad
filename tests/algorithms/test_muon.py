"""Muon beside torch's own, and what it shares with Adam."""

from copy import deepcopy

import pytest
import torch
from gymnasium import spaces

from axiomrl.algorithms.parts import muon
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.config.settings import Config
from tests.batches import acted_batch, flat_parameters, make_algorithm, make_policy

SETTINGS = Config(optimizer="muon", lr=0.01, max_grad_norm=2)


def pull(policy, seed):
    """A loss whose gradient is random, and far longer than the limit."""
    weights = flat_parameters(policy)
    direction = torch.randn(len(weights), generator=torch.Generator().manual_seed(seed))
    return (1 + seed) * torch.cat([each.flatten() for each in policy.parameters()]).dot(direction)


def test_steps_are_those_of_torchs_muon_for_hidden_matrices_and_of_its_adam_for_the_rest():
    ours = make_policy(hidden=(16, 8), rnn="gru", rnn_size=6)
    theirs, start, optimizer = deepcopy(ours), deepcopy(ours), Optimizer(ours, SETTINGS)
    hidden = {name for name, each in ours.named_parameters() if each.ndim == 2 and "head" not in name}
    matrices = [each for name, each in theirs.named_parameters() if name in hidden]
    others = [each for name, each in theirs.named_parameters() if name not in hidden]
    peers = [
        torch.optim.Muon(matrices, 0.03, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, 0.01, eps=1e-5),
    ]
    for seed in range(4):
        optimizer.step(pull(ours, seed))
        theirs.zero_grad()
        pull(theirs, seed).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        for peer in peers:
            peer.step()
    for own, wanted, first in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (own - wanted).norm() < 0.05 * (wanted - first).norm()  # torch's iterates in bfloat16


@pytest.mark.parametrize("shape", [(3, 8, 20), (1, 20, 8)])
def test_orthogonalized_matrices_are_near_their_polar_factor(shape):
    matrices = 1e-6 * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(muon.orthogonalized(matrices) - left @ right, 2).max() < 0.35


@pytest.mark.parametrize("factor", [float("nan"), float("inf"), 0])
def test_a_step_that_is_not_finite_or_has_no_gradient_changes_nothing(factor):
    optimizer = Optimizer(policy := make_policy(), SETTINGS)
    optimizer.step(pull(policy, 0))
    before = deepcopy([flat_parameters(policy), *optimizer.tensors])
    optimizer.step(factor * pull(policy, 1))
    torch.testing.assert_close([flat_parameters(policy), *optimizer.tensors], before, atol=0, rtol=0)


def test_a_resume_goes_on_to_the_bit_also_with_convolutions():
    settings = {"observations": spaces.Box(0, 255, (12, 12, 3), "uint8"), "encoder": "minatar"}
    first, second = (make_algorithm(optimizer="muon", minibatches=2, **settings) for _ in range(2))
    batch = acted_batch(first.policy)
    first.update(batch, 0)
    second.load_state_dict(deepcopy(first.state_dict()))
    for algorithm in (first, second):
        algorithm.update(batch, 0.5)
    assert torch.equal(flat_parameters(first.policy), flat_parameters(second.policy))


def test_adam_takes_over_from_muon_with_a_step_of_its_usual_size():
    earlier = Optimizer(policy := make_policy(), SETTINGS)
    earlier.step(pull(policy, 0))
    later, before = Optimizer(policy, SETTINGS.replace(optimizer="adam")), flat_parameters(policy)
    later.load_state_dict(earlier.state_dict())
    later.step(pull(policy, 1))
    assert (flat_parameters(policy) - before).abs().max() < 1.1 * SETTINGS.lr


@pytest.mark.parametrize(
    ("settings", "matrices"),
    [
        ({"hidden": (128, 128), "rnn": "lstm"}, 8),
        ({"hidden": (256, 256)}, 0),
        ({"observations": spaces.Box(0, 255, (12, 12, 3), "uint8"), "encoder": "minatar"}, 0),
    ],
)
def test_auto_takes_it_only_for_small_dense_networks(settings, matrices):
    assert len(muon.muon_matrices(make_policy(**settings), "auto")) == matrices
