import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

from axiomrl.errors import SettingsError
from axiomrl.models.dense import Dense
from axiomrl.models.inputs import Normalizer
from axiomrl.models.layers import project
from axiomrl.models.weights import FlatWeights
from tests.batches import VECTOR, acted_batch, make_policy

PRIVILEGED = spaces.Dict(public=VECTOR, secret=spaces.Dict(x=VECTOR))


def sharpened(policy):
    """A new head is nearly uniform whatever it sees, which would hide a wrong state."""
    for parameter in policy.head.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return policy


@pytest.mark.parametrize("rnn", ["none", "gru", "lstm", "mingru", "transformer"])
@pytest.mark.parametrize("critic", ["shared", "separate"])
def test_the_unrolled_pass_agrees_with_acting_step_by_step(rnn, critic):
    policy = sharpened(make_policy(rnn=rnn, critic=critic))
    batch = acted_batch(policy, rollout=12)
    judged = policy(batch)
    assert batch["final"][:-1].any()
    assert_close(judged.log_prob, batch["log_prob"])
    assert_close(judged.value, batch["acted_value"])


@pytest.mark.parametrize("rnn", ["gru", "lstm", "mingru", "transformer"])
def test_memory_reaches_a_final_row_and_no_further(rnn):
    policy = make_policy(rnn=rnn)
    batch = acted_batch(policy, ending=0)
    batch["final"][3] = True
    before = policy(batch).value
    batch["observation"][0] += 1
    changed = (policy(batch).value != before).any(1)
    assert changed.tolist() == [True] * 4 + [False] * 5


def test_log_probabilities_and_entropy_are_those_of_torch_distributions():
    actions = spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 4])))
    head = sharpened(make_policy(actions=actions, std_speed=1.5)).head
    features = torch.randn(50, 64)
    action, log_prob = head.act(features, None, None, greedy=False)
    first, second = (Categorical(logits=each) for each in head.choices.logits(features).split([2, 4], 1))
    normal = Normal(head.gaussian.mean(features), head.gaussian.log_std.exp())
    expected = (
        first.log_prob(action[:, 0]) + second.log_prob(action[:, 1]) + normal.log_prob(action[:, 2:]).sum(1)
    )
    entropy = first.entropy() + second.entropy() + normal.entropy().sum(1)
    assert_close(
        (log_prob, *head.evaluate_actions(project(features, head.layers), None, action)),
        (expected, expected, entropy),
        atol=1e-4,
        rtol=0,
    )


def test_samples_follow_the_probabilities_and_the_mask():
    head = make_policy(actions=spaces.Discrete(4)).head
    head.choices.logits.bias.data = torch.tensor([0.1, 0.3, 5.0, 0.6]).log()
    mask = torch.tensor([True, True, False, True]).expand(20_000, 4)
    action, _ = head.act(torch.zeros(20_000, 64), mask, None, greedy=False)
    assert_close(
        action.long().flatten().bincount() / 20_000, torch.tensor([0.1, 0.3, 0, 0.6]), atol=0.015, rtol=0
    )


def test_an_empty_mask_gives_a_finite_action_of_the_space():
    head = make_policy(actions=spaces.MultiDiscrete([2, 5])).head
    features, mask = torch.randn(200, 64), torch.zeros(200, 7, dtype=torch.bool)
    action, _ = head.act(features, mask, None, greedy=False)
    assert action[:, 0].max() == 1
    assert all(
        each.isfinite().all() for each in head.evaluate_actions(project(features, head.layers), mask, action)
    )


def test_only_the_critic_sees_its_keys():
    policy = make_policy(PRIVILEGED, critic_keys=["secret"])
    batch = acted_batch(policy)
    before = policy(batch)
    batch['observation["secret"]["x"]'] += 1
    assert torch.equal(policy(batch).log_prob, before.log_prob)
    assert not torch.equal(policy(batch).value, before.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"critic_keys": ["publik"]}, "did you mean 'public'"),
        ({"critic_keys": ["secret", "public"]}, "leave the actor"),
        ({"encoder": "vgg"}, "unknown encoder 'vgg'"),
    ],
)
def test_impossible_models_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        make_policy(PRIVILEGED, **settings)


@pytest.mark.parametrize("encoder", ["nature", "resnet"])
@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((4, 84, 84), (4, 84, 84)),
        ((60, 80, 3), (3, 60, 80)),
        ((8, 11), (1, 8, 11)),
        ((2, 9, 40, 3), (6, 9, 40)),
    ],
)
def test_images_of_any_layout_and_size_are_convolved(encoder, shape, seen):
    policy = make_policy(spaces.Box(0, 255, shape, np.uint8), encoder=encoder, critic="shared")
    assert policy.inputs[0].shape == seen
    assert any(isinstance(each, torch.nn.Conv2d) for each in policy.modules())
    assert policy(acted_batch(policy, rollout=1, columns=1)).value.shape == (2, 1)


def test_a_pixel_that_has_never_changed_is_not_blown_up_when_it_does():
    policy = make_policy(spaces.Box(0, 255, (8, 8, 1), np.uint8))
    dark = torch.zeros(3, 2, 8, 8, 1, dtype=torch.uint8)
    policy.observe({"observation": dark, "valid": torch.ones(3, 2, dtype=torch.bool)})
    assert policy.inputs[0](dark[0] + 51).max().item() == pytest.approx(0.2 / 0.05)


def test_both_image_layouts_give_the_same_picture():
    picture = torch.randint(256, (2, 3, 10, 12), dtype=torch.uint8)
    for raw in (picture, picture.permute(0, 2, 3, 1).contiguous()):
        policy = make_policy(spaces.Box(0, 255, tuple(raw.shape[1:]), np.uint8), normalize_obs=False)
        assert_close(policy.inputs[0](raw), picture / 255)


@pytest.mark.parametrize(
    ("observations", "name", "size"), [(VECTOR, "TinyEncoder", 7), (PRIVILEGED, "PairEncoder", 5)]
)
def test_a_users_encoder_plugs_in_and_its_weights_travel(observations, name, size):
    one, other = (make_policy(observations, encoder=f"tests.torch_parts:{name}") for _ in range(2))
    one(acted_batch(one))
    FlatWeights(other).set(FlatWeights(one).get())
    assert one.actor.size == size
    assert_close(other.state_dict(), one.state_dict())


def test_the_normalizer_has_the_moments_of_all_valid_rows():
    normalizer, values, valid = Normalizer((3,)), 100 + 5 * torch.randn(4, 50, 3), torch.rand(4, 50) < 0.7
    for piece, flags in zip(values.masked_fill(~valid[..., None], torch.nan), valid, strict=True):
        normalizer.update(piece, flags)
    assert_close(normalizer.mean, values[valid].mean(0))
    assert_close(normalizer.std, values[valid].std(0, correction=0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_an_observation_of_zeros_reaches_every_bias(activation):
    layers = torch.nn.Sequential(Dense(3, 16, activation), Dense(16, 16, activation))
    layers(torch.zeros(2, 3)).sum().backward()
    assert layers[0].bias.grad.count_nonzero() == 16
