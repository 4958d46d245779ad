"""The NumPy twin acts as the torch policy does."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from axiomrl.models.action_values import DeterministicPolicy, QPolicy, SquashedPolicy
from axiomrl.models.cpu.description import describe
from axiomrl.models.cpu.numpy_layers import ACTIVATIONS, FEWEST_FOR_EXP
from axiomrl.models.cpu.numpy_policy import build
from tests.batches import VECTOR, acted_batch, make_policy

OBSERVATIONS = spaces.Dict(
    level=spaces.MultiDiscrete([3, 4], start=[-1, 0]),
    lamps=spaces.MultiBinary(3),
    secret=VECTOR,
    speeds=spaces.Box(-1, 1, (2, 3)),
    action_mask=spaces.MultiBinary(6),
)


def twin_of(policy):
    weights = {name: each.numpy() for name, each in policy.state_dict().items()}
    return build(describe(policy), weights)


@pytest.mark.parametrize("choices", [[2, 4], [3, 3]])
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "relu", "normalize_obs": False, "hidden": []},
        {"activation": "relu", "critic_keys": ["secret"], "rnn": "lstm"},
        {"activation": "elu", "critic": "shared", "rnn": "lstm", "hidden": [7]},
        {"activation": "tanh", "rnn": "gru"},
        {"activation": "relu", "layer_norm": True, "raw_keys": ["level", "speeds"]},
    ],
)
def test_its_log_probabilities_and_state_are_those_of_the_policy(settings, choices):
    actions = spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete(choices)))
    policy = make_policy(OBSERVATIONS, actions, **settings).requires_grad_(False)
    for parameter in policy.parameters():
        parameter.normal_(std=0.2)
    batch = acted_batch(policy, rollout=1, columns=50)
    policy.observe(batch)
    batch['observation["speeds"]'][0, 0] = 10  # beyond the normaliser's limit
    batch["action_mask"] = torch.rand(2, 50, 6) < 0.5
    rows = {name: each[0] for name, each in batch.items()}

    twin = twin_of(policy)
    action, log_prob, state = twin.act(
        {name: each.numpy() for name, each in rows.items()}, np.random.default_rng(0)
    )

    batch["action"][0] = torch.from_numpy(action.astype(np.float32))
    assert_close(torch.from_numpy(log_prob), policy(batch).log_prob[0], atol=1e-3, rtol=0)
    assert_close(None if state is None else torch.from_numpy(state), policy.act(rows).state)


@pytest.mark.filterwarnings("error")
def test_the_quicker_tanh_is_exact_to_rounding_at_any_size(monkeypatch):
    monkeypatch.setattr("axiomrl.models.cpu.numpy_layers.TANH_IS_SLOW", True)
    sizes = np.geomspace(1e-30, 3e38, FEWEST_FOR_EXP)
    values = np.concatenate([sizes, -sizes, [0, np.inf, -np.inf, np.nan]], dtype=np.float32)
    wanted = np.tanh(values.astype(np.float64))
    assert ACTIVATIONS["tanh"](values) is values
    np.testing.assert_allclose(values, wanted, atol=3e-7, rtol=0)


def test_its_samples_follow_the_probabilities_the_mask_and_the_deviation():
    actions = spaces.Tuple((spaces.Discrete(5), spaces.Box(-1, 1, (1,))))
    policy = make_policy(actions=actions, info={"action_mask": None}, initial_std=0.3)
    policy.head.choices.logits.bias.data = torch.tensor([9.0, 0.1, 0.3, 0.6, 9.0]).log()
    mask = np.tile([False, True, True, True, False], (20_000, 1))
    rows = {"observation": np.zeros((20_000, 4), np.float32), "action_mask": mask}
    action, _, _ = twin_of(policy).act(rows, np.random.default_rng(0))
    shares = np.bincount(action[:, 0].astype(int), minlength=5) / 20_000
    assert shares == pytest.approx([0, 0.1, 0.3, 0.6, 0], abs=0.015)
    assert shares[0] == shares[4] == 0
    assert action[:, 1].std() == pytest.approx(0.3, rel=0.03)


@pytest.mark.parametrize("exploration", [0, 0.5])
@pytest.mark.parametrize("network", [QPolicy, SquashedPolicy, DeterministicPolicy])
def test_it_explores_as_the_policies_that_learn_from_replay_do(network, exploration):
    actions = spaces.Discrete(4) if network is QPolicy else spaces.Box(-1, 1, (2,))
    policy = make_policy(actions=actions, info={"action_mask": None}, network=network).requires_grad_(False)
    for parameter in policy.head.parameters():
        parameter.normal_(std=0.2)
    policy.head.exploration.fill_(exploration)
    rows = {"observation": torch.randn(4).repeat(20_000, 1)}
    if network is QPolicy:
        rows["action_mask"] = torch.tensor([True, False, True, True]).repeat(20_000, 1)
    ours, _, _ = twin_of(policy).act(
        {name: each.numpy() for name, each in rows.items()}, np.random.default_rng(0)
    )
    edges = np.linspace(-1, 3, 17)
    for own, theirs in zip(ours.T, policy.act(rows).action.numpy().T, strict=True):
        assert np.histogram(own, edges)[0] == pytest.approx(np.histogram(theirs, edges)[0], abs=400)


def test_a_description_is_unpickled_without_torch():
    policy = make_policy(OBSERVATIONS, spaces.MultiDiscrete([2, 4]), rnn="gru", layer_norm=True)
    code = "import pickle, sys; pickle.load(sys.stdin.buffer); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(describe(policy)), check=True)
