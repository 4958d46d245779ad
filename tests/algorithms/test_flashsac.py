"""FlashSAC against its paper, with plain loops and torch's own layers."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import axiomrl
from axiomrl.models.residual import ResidualNetwork
from tests.algorithms.plain import BOX, ROWS, random_minibatch
from tests.algorithms.test_further_papers import losses_of, shaken
from tests.batches import acted_batch, make_algorithm
from tests.running import train_serially

SMALL = {"actions": BOX, "hidden": (8, 8), "normalize_obs": False, "atoms": 11}


def plain_norm(values, norm):
    return (values - values.mean(0)) / (values.var(0, correction=0) + 1e-5).sqrt() * norm.weight + norm.bias


def test_its_network_is_inverted_residual_blocks_under_an_rms_norm():
    network, inputs = ResidualNetwork(3, (4, 4), expansion=4), torch.randn(9, 3)
    shaken(network)
    values = plain_norm(inputs, network.input_norm) @ network.embed.weight.T
    for block in network.blocks:
        wide = plain_norm(values @ block.widen.weight.T, block.wide_norm).relu()
        assert wide.shape == (9, 16)
        values = values + plain_norm(wide @ block.narrow.weight.T, block.narrow_norm).relu()
    expected = torch.nn.functional.rms_norm(values, (4,), network.gain, 1e-5)
    assert_close(network(inputs, learning=True), expected, atol=1e-4, rtol=1e-4)


def test_both_critics_learn_the_lower_soft_distribution_under_the_statistics_of_both_batches():
    algorithm, batch = make_algorithm("flashsac", **SMALL), random_minibatch(BOX)
    shaken(algorithm.target)
    policy, target = deepcopy(algorithm.policy), deepcopy(algorithm.target)
    losses = losses_of(algorithm)
    torch.manual_seed(1)
    algorithm.learn(batch)

    torch.manual_seed(1)
    seen, following = batch.rows["observation"], batch.next_rows["observation"]
    action, log_prob = policy.head.sample(policy.actor({"": following}))
    inputs = torch.cat([torch.cat([seen, batch.action], 1), torch.cat([following, action], 1)])
    own, ahead = (
        [
            head(twin(inputs, learning=True)).softmax(1)
            for twin, head in zip(one.twins, one.heads, strict=True)
        ]
        for one in (policy.critics, target)
    )
    unit, atoms, total = algorithm.policy.critics.unit.size, torch.arange(-5.0, 6), 0
    for row in range(ROWS):
        lower = min((each[ROWS + row] for each in ahead), key=lambda chances: chances @ atoms)
        returns = batch.reward[row] / unit + batch.discount[row] * (atoms - 0.01 * log_prob[row])
        wanted = lower @ (1 - (returns.clamp(-5, 5)[:, None] - atoms).abs()).relu()
        total -= batch.weight[row] * sum(wanted @ each[row].log() for each in own) / 2
    assert losses[0][0] == pytest.approx(total.item() / ROWS, rel=1e-4)


def test_its_weights_stay_on_their_spheres():
    algorithm = make_algorithm("flashsac", **SMALL, lr=0.1)
    algorithm.critic_optimizer.lr = algorithm.actor_optimizer.lr = 0.1
    before = deepcopy(algorithm.policy)
    for _ in range(2):
        algorithm.learn(random_minibatch(BOX))
    for name in ("actor.network", "critics.twins.1"):
        network, earlier = (each.get_submodule(name) for each in (algorithm.policy, before))
        block = network.blocks[1]
        assert not block.widen.weight.allclose(earlier.blocks[1].widen.weight, atol=0.01)
        assert_close(block.widen.weight.norm(dim=1), torch.ones(32))
        assert_close(torch.cat([*block.wide_norm.parameters()]).norm(), torch.tensor(32**0.5))
        assert_close(network.gain.norm(), torch.tensor(8**0.5))


def test_its_entropy_target_is_that_of_a_gaussian():
    entropy = torch.distributions.Normal(0, 0.15).entropy()
    assert make_algorithm("flashsac", **SMALL).target_entropy == pytest.approx(entropy.item())


def test_noise_is_held_for_a_number_of_steps_with_a_zeta_distribution():
    policy = make_algorithm("flashsac", **SMALL).policy
    rows = policy.blank_rows(20_000)
    noises = []
    for _ in range(17):
        rows |= policy.act(rows).state
        noises.append(rows["held_noise"][:, 0])
    lengths = (torch.stack(noises) == noises[0]).sum(0)
    chances = np.arange(1, 17) ** -2.0
    assert np.bincount(lengths)[1:] / 20_000 == pytest.approx(chances / chances.sum(), abs=0.01)


def test_the_units_of_the_rewards_change_only_the_units_of_its_values():
    answers = []
    for unit in (1, 2.0**20):
        torch.manual_seed(0)
        algorithm = make_algorithm("flashsac", **SMALL, batch_size=8, learning_starts=0, replay_ratio=0.1)
        for _ in range(2):
            batch = acted_batch(algorithm.policy) | {"column": torch.arange(6)[None]}
            algorithm.update(batch | {"reward": unit * batch["reward"]}, 0)
        answers.append(algorithm.policy.value({"observation": batch["observation"][0]}) / unit)
    assert algorithm.gradient_steps > 4
    assert_close(*answers)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"hidden": (8, 16)}, "--hidden"),
        ({"critic_hidden": ()}, "--critic-hidden"),
        ({"gamma": 1}, "--gamma"),
    ],
)
def test_what_its_network_cannot_take_is_refused(settings, words):
    with pytest.raises(axiomrl.SettingsError, match=f"--algo flashsac needs {words}"):
        train_serially(algo="flashsac", env="Pendulum-v1", **settings)


@pytest.mark.thorough
def test_values_outgrow_the_returns_of_episodes_that_a_time_limit_cuts_short():
    """Five steps of 1 are bootstrapped to 20, which is four times any episode's return."""
    own = {"hidden": 8, "critic_hidden": 16, "gamma": 0.95, "target_rate": 0.2, "learning_starts": 100}
    run = train_serially(algo="flashsac", env="tests.limited_tasks:Steady", total_steps=4000, **own)
    assert math.isclose(axiomrl.load(run).value([0.0]), 20, rel_tol=0.15)
