import pytest
import torch
from torch.testing import assert_close

from axiomrl.models.cores import GRU, LSTM, Core
from axiomrl.models.cpu import dense
from axiomrl.models.cpu.dense import ACTIVATIONS


@pytest.fixture(params=["intel", "amd", "onednn"])
def backend(request, monkeypatch):
    monkeypatch.setattr(dense, "MKL_IS_SLOW", request.param != "intel")
    if request.param == "onednn":
        if not torch.backends.mkldnn.is_available():
            pytest.skip("this torch has no oneDNN")
        monkeypatch.setattr(dense, "ONEDNN_IS_FASTER", True)
        monkeypatch.setattr(dense, "FEWEST_MULTIPLICATIONS", 1)


def both_ways(activation, side_by_side, inputs, outputs):
    torch.manual_seed(0)
    if side_by_side:
        given = torch.randn(2, 99, inputs), torch.randn(2, inputs, outputs).mT, torch.randn(2, 1, outputs)
    else:
        given = torch.randn(99, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    values, weight, bias = (each.requires_grad_() for each in given)
    return given, dense.dense(*given, activation), ACTIVATIONS[activation](values @ weight.mT + bias)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("sizes", [(3, 8), (8, 5)])
@pytest.mark.parametrize("side_by_side", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_tuned_layer_has_the_values_and_gradients_of_a_plain_one(activation, side_by_side, sizes):
    given, ours, plain = both_ways(activation, side_by_side, *sizes)
    assert_close(ours, plain)
    with torch.no_grad():
        assert_close(dense.dense(*given, activation), plain)
    weights = torch.randn_like(plain)
    assert_close(*(torch.autograd.grad(each, given, weights) for each in (ours, plain)), atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("backend")
def test_a_gradient_penalty_reaches_the_weights():
    (values, weight, _), *outputs = both_ways("tanh", False, 8, 5)
    slopes = [torch.autograd.grad(each.sum(), values, create_graph=True)[0] for each in outputs]
    assert_close(*(torch.autograd.grad(each.square().sum(), weight) for each in slopes), atol=1e-3, rtol=1e-4)


def unrolled_both_ways(kind):
    torch.manual_seed(0)
    core, final = kind(5, 7), torch.rand(9, 4) < 0.2
    features, state = (
        torch.randn(9, 4, 5, requires_grad=True),
        torch.randn(4, core.state_size, requires_grad=True),
    )
    outputs = [unroll(core, features, state, final) for unroll in (kind.unroll, Core.unroll)]
    return (features, state, *core.parameters()), outputs


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("kind", [GRU, LSTM])
def test_a_recurrent_pass_has_the_values_and_gradients_of_single_steps(kind):
    given, outputs = unrolled_both_ways(kind)
    assert_close(*outputs)
    weights = torch.randn_like(outputs[0])
    for _ in range(2):  # the first must not spoil what the second needs
        assert_close(*(torch.autograd.grad(each, given, weights, retain_graph=True) for each in outputs))


@pytest.mark.parametrize("kind", [GRU, LSTM])
def test_a_gradient_penalty_passes_through_a_core(kind):
    given, outputs = unrolled_both_ways(kind)
    slopes = [torch.autograd.grad(each.sum(), given[0], create_graph=True)[0] for each in outputs]
    assert_close(*(torch.autograd.grad(each.square().sum(), given) for each in slopes))
