"""The compiled actor acts as the torch policy does."""

import pickle
import subprocess
import sys
from copy import deepcopy
from statistics import NormalDist

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from axiomrl.models.action_values import DeterministicPolicy, QPolicy, SquashedPolicy
from axiomrl.models.weights import FlatWeights
from axiomrl.sampling.acting_program import acting_program
from axiomrl.sampling.compiled_actor import CompiledActor
from tests.batches import VECTOR, acted_batch, make_policy

OBSERVATIONS = spaces.Dict(
    level=spaces.MultiDiscrete([3, 4], start=[-1, 0]),
    lamps=spaces.MultiBinary(3),
    secret=VECTOR,
    speeds=spaces.Box(-1, 1, (2, 3)),
    action_mask=spaces.MultiBinary(6),
)


def actor_of(policy, usual=64, most=20_000):
    """Its program is made from other weights than it is then given."""
    blank = deepcopy(policy)
    FlatWeights(blank).set(torch.ones(FlatWeights(blank).size))
    actor = CompiledActor(acting_program(blank, usual, most))
    actor.weights[:] = FlatWeights(policy).get()
    actor.use_weights()
    return actor


def act(actor, rows, rng=None):
    count = max(len(each) for each in rows.values() if np.ndim(each))
    for name, array in actor.inputs(count).items():
        array[:] = rows[name]
    return [values.copy() for values in actor.act(count, rng or actor.rng(0))]


@pytest.mark.thorough_after(5)
@pytest.mark.parametrize("choices", [[2, 4], [3, 3]])
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "relu", "normalize_obs": False, "hidden": []},
        {"activation": "relu", "critic_keys": ["secret"], "rnn": "lstm"},
        {"activation": "elu", "critic": "shared", "rnn": "lstm", "hidden": [7]},
        {"activation": "tanh", "rnn": "gru"},
        {"activation": "relu", "layer_norm": True, "raw_keys": ["level", "speeds"]},
        {"rnn": "mingru"},
        {"rnn": "transformer", "rnn_size": 8, "rnn_kwargs": {"window": 3}},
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
    batch.get("state", torch.zeros(())).zero_()
    rows = {name: each[0] for name, each in batch.items()}
    seats = np.arange(50)[::-1]

    actor = actor_of(policy, usual=7, most=50)
    action, log_prob = act(actor, rows | {"seat": seats, "episode_start": True, "final": False})

    batch["action"][0] = torch.from_numpy(action)
    assert_close(torch.from_numpy(log_prob), policy(batch).log_prob[0], atol=1e-3, rtol=0)
    state = actor.carry(seats).get("state")
    assert_close(None if state is None else torch.from_numpy(state), policy.act(rows).state)


def test_each_seat_keeps_its_carry_whichever_rows_come_with_it():
    policy = make_policy(rnn="gru", rnn_size=5).requires_grad_(False)
    actor, states = actor_of(policy, usual=4, most=6), torch.zeros(6, policy.state_size)
    for seats, starts in ([[0, 1, 2, 3, 4, 5], [1] * 6], [[4], [0]], [[2, 0], [1, 0]], [[5, 4, 0], [0] * 3]):
        rows = {"observation": torch.randn(len(seats), 4), "episode_start": torch.tensor(starts).bool()}
        act(actor, rows | {"seat": seats, "final": False})
        states[seats] = policy.act(rows | {"state": states[seats] * ~rows["episode_start"][:, None]}).state
        assert_close(torch.from_numpy(actor.carry(np.arange(6))["state"]), states)


def test_its_noise_is_normal_fresh_for_every_row_and_call_and_repeats_with_its_seed():
    actor = actor_of(make_policy(actions=spaces.Box(-1, 1, (2,)), initial_std=1))
    rows, rng = {"observation": np.zeros((20_000, 4))}, actor.rng(5)
    first, other, second = (act(actor, rows, each)[0] for each in (rng, actor.rng(6), rng))
    assert (act(actor, rows, actor.rng(5))[0] == first).all()
    columns = np.concatenate([first, np.roll(first, 1, 0), np.roll(first, 64, 0), second, other], 1)
    assert np.cov(columns.T) == pytest.approx(np.eye(10), abs=0.035)
    shares = [0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999]
    assert np.quantile([first, second, other], shares) == pytest.approx(
        list(map(NormalDist().inv_cdf, shares)), abs=0.07
    )


def test_a_policy_with_an_operation_that_only_torch_has_gets_no_program():
    policy = make_policy()
    policy.actor.register_forward_hook(lambda _, __, features: features.cumsum(1))
    assert acting_program(policy, 4, 4) is None


def test_its_samples_follow_the_probabilities_the_mask_and_the_deviation():
    actions = spaces.Tuple((spaces.Discrete(5), spaces.Box(-1, 1, (1,))))
    policy = make_policy(actions=actions, info={"action_mask": None}, initial_std=0.3)
    policy.head.choices.logits.bias.data = torch.tensor([9.0, 0.1, 0.3, 0.6, 9.0]).log()
    mask = np.tile([False, True, True, True, False], (20_000, 1))
    rows = {"observation": np.zeros((20_000, 4), np.float32), "action_mask": mask}
    action, _ = act(actor_of(policy), rows)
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
    ours, _ = act(actor_of(policy), rows)
    edges = np.linspace(-1, 3, 17)
    for own, theirs in zip(ours.T, policy.act(rows).action.numpy().T, strict=True):
        assert np.histogram(own, edges)[0] == pytest.approx(np.histogram(theirs, edges)[0], abs=400)


def test_a_program_runs_without_torch():
    policy = make_policy(OBSERVATIONS, spaces.MultiDiscrete([2, 4]), rnn="gru", layer_norm=True)
    code = (
        "import pickle, sys; from axiomrl.sampling.actor import CompiledActor;"
        "actor = CompiledActor(pickle.load(sys.stdin.buffer)); actor.act(3, actor.rng(0));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(acting_program(policy, 4, 4)), check=True)
