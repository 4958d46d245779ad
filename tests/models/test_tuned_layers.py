import pytest
import torch
from torch.testing import assert_close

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
