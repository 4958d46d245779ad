"""The transformer core, held to attention that is worked out over each whole episode with no cache."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from axiomrl import SettingsError
from axiomrl.models.cores import step_by_step
from axiomrl.models.transformer import BIAS_SPEED, MOST_QUERIES, Transformer
from tests.batches import make_policy

FEATURES, WINDOW = 3, 4


def transformer(**kwargs):
    torch.manual_seed(0)
    core = Transformer(FEATURES, 6, **{"window": WINDOW, "layers": 2, "heads": 2} | kwargs)
    for block in core.blocks:
        torch.nn.init.normal_(block.age_bias, std=1 / BIAS_SPEED)
    return core


def whole_episode(core, features):
    """The outputs [T, size] for one episode's features [T, F], by torch's own attention."""
    times = torch.arange(len(features))
    ages = times[:, None] - times
    stream = core.embedding(torch.column_stack([features, times.clamp(max=WINDOW) / WINDOW, times == 0]))
    for block in core.blocks:
        normed = block.norm(stream)
        keys, values = block.key_value(normed).chunk(2, 1)
        biases = BIAS_SPEED * block.age_bias[:, ages.clamp(0, WINDOW)]
        biases = biases.masked_fill((ages < 0) | (ages > WINDOW), -torch.inf)
        heads = zip(block.query(normed).chunk(block.heads, 1), biases, strict=True)
        read = [scaled_dot_product_attention(queries, keys, values, bias) for queries, bias in heads]
        stream = stream + block.output(torch.cat(read, 1))
        stream = stream + block.mlp(stream)
    return core.norm(stream)


def state_after(core, features):
    state = torch.zeros(features.shape[1], core.state_size)
    for row in features:
        _, state = core(row, state)
    return state.detach()


@pytest.mark.parametrize("heads", [1, 2, 4])
@pytest.mark.parametrize("before", [0, 2, 9])
def test_a_rollout_attends_back_past_its_start_and_never_past_an_episodes(before, heads):
    core = transformer(heads=heads)
    episodes = [torch.randn(length, FEATURES) for length in (before + 3, 1, 2 * MOST_QUERIES, 6)]
    features = torch.cat(episodes)[:, None]
    final = torch.cat([torch.arange(len(own)) == len(own) - 1 for own in episodes])[:, None]
    expected = torch.cat([whole_episode(core, own) for own in episodes])[before:, None]
    given = features[before:], state_after(core, features[:before]), final[before:]
    assert_close(core.unroll(*given), expected)
    assert_close(step_by_step(core, *given), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_rollout_has_the_gradients_of_single_steps(device):
    core = transformer()
    state = state_after(core, torch.randn(3, 4, FEATURES)).to(device)
    features, final = torch.randn(9, 4, FEATURES).to(device).requires_grad_(), torch.rand(9, 4) < 0.2
    given = core.to(device), features, state, final.to(device)
    weights, inputs = torch.randn(9, 4, 6).to(device), [features, *core.parameters()]
    gradients = [
        torch.autograd.grad(way(*given), inputs, weights) for way in (Transformer.unroll, step_by_step)
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_one_layer_reads_exactly_its_window():
    core, features = transformer(layers=1), torch.randn(10, 1, FEATURES, requires_grad=True)
    outputs = core.unroll(features, torch.zeros(1, core.state_size), torch.zeros(10, 1, dtype=torch.bool))
    (slopes,) = torch.autograd.grad(outputs[8, 0, 0], features)
    assert slopes[:, 0].any(1).nonzero().flatten().tolist() == list(range(8 - WINDOW, 9))


@pytest.mark.parametrize(
    ("rnn", "kwargs", "message"),
    [
        ("transformer", {"window": 0}, "window must be a whole number from 1"),
        ("transformer", {"heads": 2.5}, "heads must be a whole number from 1"),
        ("transformer", {"depth": 2}, "unexpected keyword argument 'depth'"),
        ("gru", {"window": 2}, "the core gru does not fit its kwargs"),
    ],
)
def test_kwargs_that_a_core_cannot_take_are_refused(rnn, kwargs, message):
    with pytest.raises(SettingsError, match=message):
        make_policy(rnn=rnn, rnn_kwargs=kwargs)
