"""Unrolled cores, held to torch's own cells taken step by step."""

import pytest
import torch
from torch.testing import assert_close

from axiomrl.models.cores import GRU, LSTM, MinGRU, step_by_step, unroll_together

KINDS = [[GRU], [LSTM], [GRU, GRU], [LSTM, LSTM], [GRU, LSTM], [MinGRU], [MinGRU, MinGRU]]


class Halved(GRU):
    def forward(self, features, state):
        return super().forward(features / 2, state)


def unrolled_both_ways(kinds, device="cpu", rows=9, ending=0.3):
    torch.manual_seed(0)
    cores = [kind(5 + number, 7).to(device) for number, kind in enumerate(kinds)]
    features = [torch.randn(rows, 4, 5 + number).to(device).requires_grad_() for number in range(len(cores))]
    states = [torch.randn(4, core.state_size).to(device).requires_grad_() for core in cores]
    final = (torch.rand(rows, 4) < ending).to(device)
    stepped = [step_by_step(*own, final) for own in zip(cores, features, states, strict=True)]
    outputs = torch.stack(unroll_together(cores, features, states, final)), torch.stack(stepped)
    return [*features, *states, *(weight for core in cores for weight in core.parameters())], outputs


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kinds", [*KINDS, [Halved, Halved]])
def test_unrolled_cores_have_the_values_and_gradients_of_single_steps(kinds, rows, device):
    given, outputs = unrolled_both_ways(kinds, device, rows)
    assert_close(*outputs)
    weights = torch.randn_like(outputs[0])
    for _ in range(2):  # the first must not spoil what the second needs
        assert_close(*(torch.autograd.grad(output, given, weights, retain_graph=True) for output in outputs))


@pytest.mark.parametrize("kinds", KINDS)
def test_a_gradient_penalty_passes_through_cores(kinds):
    given, outputs = unrolled_both_ways(kinds)
    slopes = [torch.autograd.grad(output.square().sum(), given, create_graph=True) for output in outputs]
    assert_close(*slopes)
    penalties = [sum(slope.square().mean() for slope in own) for own in slopes]
    assert_close(*(torch.autograd.grad(penalty, given) for penalty in penalties), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [GRU, LSTM, MinGRU])
def test_a_core_follows_autocast(kind):
    with torch.autocast("cpu", torch.bfloat16):
        _, outputs = unrolled_both_ways([kind])
    assert_close(*outputs)


def test_a_scan_covers_trajectories_of_any_length():
    for rows in (*range(2, 18), 33, 65):
        given, outputs = unrolled_both_ways([MinGRU], rows=rows, ending=0.05)
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(output.square().mean(), given) for output in outputs))


@pytest.mark.parametrize("kind", [GRU, MinGRU])
def test_a_cores_outputs_may_be_changed_in_place(kind):
    torch.manual_seed(0)
    core = kind(3, 3)
    core.unroll(torch.ones(2, 1, 3), torch.ones(1, 3), torch.zeros(2, 1).bool()).mul_(2).sum().backward()
    assert all(weight.grad.any() for weight in core.parameters())
