"""The further algorithms' updates, against their papers' equations written as plain loops."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms import QMIX
from axiomrl.algorithms.addons.her import ACHIEVED, DESIRED, Hindsight
from axiomrl.algorithms.crossq import BatchRenorm
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.rainbow import NoisyLinear
from axiomrl.config.settings import Config
from axiomrl.envs.adapters.pettingzoo import with_global_state
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.heads.atoms import Atoms
from axiomrl.replay.store import Replay
from tests.batches import CHOICE, VECTOR, acted_batch, make_algorithm
from tests.known_tasks import BitFlip

BOX, ROWS = spaces.Box(-1, 1, (2,)), 6
ONE_STEP = {"epochs": 1, "minibatches": 1, "normalize_returns": False, "gamma": 0.9, "gae_lambda": 0.6}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def shaken(*modules):
    for module in modules:
        for parameter in module.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)


def losses_of(algorithm):
    """Fills as the algorithm descends, which then changes nothing."""
    losses = []
    algorithm.descend = lambda optimizer, loss, **statistics: losses.append((loss.item(), statistics))
    algorithm.move_targets = lambda: None
    return losses


def minibatch(action):
    rows, following = ({"observation": torch.randn(ROWS, 4)} for _ in range(2))
    return Minibatch(
        rows, action, torch.randn(ROWS), 0.9 * (torch.arange(ROWS) > 0), following, torch.rand(ROWS)
    )


def lambda_return(rewards, values, valid, step):
    """Peng and Williams 1996, for one column."""
    further = lambda_return(rewards, values, valid, step + 1) if valid[step + 1] else values[step + 1]
    return rewards[step] + 0.9 * (0.4 * values[step + 1] + 0.6 * further)


@pytest.mark.parametrize("rnn", ["none", "gru"])
def test_pqn_fits_the_lambda_return_of_the_best_values(rnn):
    algorithm = make_algorithm("pqn", rnn=rnn, layer_norm=True, **ONE_STEP)
    shaken(algorithm.policy)
    batch, errors = acted_batch(algorithm.policy), []
    values, best = algorithm.policy(batch), batch["acted_value"] * ~batch["terminated"]
    for step, column in batch["valid"].nonzero().tolist():
        target = lambda_return(batch["reward"][:, column], best[:, column], batch["valid"][:, column], step)
        errors.append(values[step, column, int(batch["action"][step, column])] - target)
    assert_close(algorithm.update(batch, 0)["value_loss"], 0.5 * torch.stack(errors).square().mean())


def test_pqn_bootstraps_from_the_best_legal_action():
    masked = spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(3))
    algorithm = make_algorithm("pqn", masked, **ONE_STEP | {"gae_lambda": 0})
    shaken(algorithm.policy)
    batch, errors = acted_batch(algorithm.policy, ending=0), []
    values = algorithm.policy(batch)
    batch["action_mask"] = values < values.amax(2, keepdim=True)  # the best action is never legal
    for step, column in batch["valid"].nonzero().tolist():
        second_best = sorted(values[step + 1, column].tolist())[-2]
        target = batch["reward"][step, column] + 0.9 * second_best
        errors.append(values[step, column, int(batch["action"][step, column])] - target)
    assert_close(algorithm.update(batch, 0)["value_loss"], 0.5 * torch.stack(errors).square().mean())


def test_qmix_fits_a_monotonic_mix_of_the_agents_that_are_present():
    layouts = with_global_state(dict.fromkeys("ab", Layout.of(VECTOR, CHOICE, {})), VECTOR)
    config = Config(algo="qmix", critic="central", **ONE_STEP | {"gae_lambda": 0})
    policy = QMIX.network(PolicyMap.of(layouts, {}).layouts[0], config)
    shaken(policy)
    batch = acted_batch(policy, rollout=4, columns=2, ending=0)
    # The second agent dies in step 0, and the first meets the time limit in step 1. Row 3 begins anew.
    batch["final"][1:3, 1] = batch["terminated"][1, 1] = batch["final"][2, 0] = True
    batch["valid"] &= ~batch["final"]
    utilities, mixer = policy(batch), policy.mixer

    def team_value(step, own):
        state = batch["global_state"][step, 0]
        hidden = torch.nn.functional.elu(own @ mixer.first(state).abs().view(2, -1) + mixer.bias(state))
        return hidden @ mixer.second(state).abs() + mixer.value(state)[0]

    errors = []
    for step, now, then in [(0, [1, 1], [1, 0]), (1, [1, 0], [1, 0]), (3, [1, 1], [1, 1])]:
        taken = utilities[step].gather(1, batch["action"][step].long())[:, 0] * torch.tensor(now)
        ahead = team_value(step + 1, utilities[step + 1].amax(1) * torch.tensor(then))
        errors.append(
            team_value(step, taken) - (batch["reward"][step] * torch.tensor(now)).mean() - 0.9 * ahead
        )
    assert_close(
        QMIX(policy, config).update(batch, 0)["value_loss"], 0.5 * torch.stack(errors).square().mean()
    )


def projected(probabilities, reward, discount, limit):
    """Bellemare et al. 2017, algorithm 1."""
    count = len(probabilities)
    gap, target = 2 * limit / (count - 1), torch.zeros(count)
    for atom, mass in enumerate(probabilities):
        place = (min(max(reward + discount * (atom * gap - limit), -limit), limit) + limit) / gap
        low = min(math.floor(place), count - 2)
        target[low] += mass * (low + 1 - place)
        target[low + 1] += mass * (place - low)
    return target


@pytest.mark.parametrize(("double", "dueling"), [(True, True), (False, False)])
def test_rainbow_descends_the_divergence_from_the_projected_target(double, dueling):
    own = {
        "atoms": 5,
        "value_limit": 2,
        "even_atoms": True,
        "noisy": False,
        "double": double,
        "dueling": dueling,
    }
    algorithm, batch = make_algorithm("rainbow", **own), minibatch(torch.randint(3, (ROWS, 1)).float())
    shaken(algorithm.values, algorithm.target)

    def distributions(network, rows):
        trunk, head = network
        logits = head.last(head.hidden(trunk({"": rows["observation"]})).relu()).view(ROWS, -1, 5)
        return (
            logits[:, 3:] + logits[:, :3] - logits[:, :3].mean(1, keepdim=True) if dueling else logits
        ).softmax(2)

    now, ahead = distributions(algorithm.values, batch.rows), distributions(algorithm.target, batch.next_rows)
    choosing, expected = distributions(algorithm.values, batch.next_rows) if double else ahead, []
    for row in range(ROWS):
        best = (choosing[row] @ torch.linspace(-2, 2, 5)).argmax()
        target = projected(ahead[row, best], batch.reward[row].item(), batch.discount[row].item(), 2)
        expected.append(
            torch.nn.functional.kl_div(now[row, int(batch.action[row])].log(), target, reduction="sum")
        )
    losses = losses_of(algorithm)
    assert_close(algorithm.learn(batch), torch.stack(expected))
    assert losses[0][0] == pytest.approx((batch.weight * torch.stack(expected)).mean().item(), rel=1e-5)


def test_rainbow_with_one_atom_learns_the_mean_as_dqn_does():
    algorithm, batch = make_algorithm("rainbow", atoms=1, noisy=False), minibatch(torch.ones(ROWS, 1))
    now, ahead = (algorithm.values({"": each["observation"]}) for each in (batch.rows, batch.next_rows))
    assert_close(algorithm.learn(batch), now[:, 1] - batch.reward - batch.discount * ahead.amax(1))


def test_uneven_atoms_keep_the_mean_of_any_size_of_return():
    atoms, rewards = Atoms(51, 1e4, even=False), torch.tensor([0.003, -7, 900])
    before = atoms.probabilities(torch.randn(3, 51))
    after = atoms.backed_up(before, rewards, torch.full((3,), 0.5))
    assert_close(after @ atoms.support, rewards + 0.5 * before @ atoms.support, rtol=1e-4, atol=1e-5)


def test_a_noisy_layer_has_the_variance_of_factorised_noise():
    layer, values = NoisyLinear(3, 2, True), torch.tensor([1.0, -2, 0.5])
    samples, of_each_factor = (
        layer.sample(values.expand(40_000, 3), torch.randn(40_000, 5)),
        math.sqrt(2 / math.pi),
    )
    variance = 0.25 / 3 * of_each_factor * (of_each_factor * values.square().sum() + 1)
    assert_close(samples.mean(0), layer(values), atol=0.02, rtol=0)
    assert_close(samples.var(0), variance.expand(2), atol=0, rtol=0.05)


def test_rainbow_keeps_most_draws_of_its_noise_for_one_step_and_a_few_for_long():
    """The share of draws that last over k steps is that of the zeta distribution's tail."""
    policy = make_algorithm("rainbow", hidden=4, atoms=3).policy
    rows = policy.blank_rows(20_000)
    first = policy.act(rows).state
    second = policy.act(rows | first).state
    assert first["held_noise"].std().item() == pytest.approx(1, abs=0.01)
    is_kept = (first["held_noise"] == second["held_noise"]).all(1)
    assert is_kept.float().mean().item() == pytest.approx(1 - 6 / math.pi**2, abs=0.02)
    assert (first["steps_held"] >= 50).sum().item() == pytest.approx(20_000 * 6 / math.pi**2 / 50, abs=60)


def test_a_rainbow_agent_may_be_given_any_number_of_rows_while_it_explores():
    agent = axiomrl.Agent(make_algorithm("rainbow", hidden=4, atoms=3).policy)
    assert [len(agent.act(np.zeros((rows, 4)), stochastic=True)) for rows in (3, 5)] == [3, 5]


def test_batch_renorm_is_ioffes_in_values_and_gradients():
    norm, values = (
        BatchRenorm(3, warm_up=100),
        (torch.randn(9, 3) * torch.tensor([1, 9, 1]) + 2).requires_grad_(),
    )
    shaken(norm)
    norm.batches += 100
    mean, std, running = values.mean(0), (values.var(0, correction=0) + 1e-3).sqrt(), 1.001**0.5
    scale, shift = (std / running).clamp(1 / 3, 3).detach(), (mean / running).clamp(-5, 5).detach()
    expected, found = norm.weight * ((values - mean) / std * scale + shift) + norm.bias, norm(values, True)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.sin().sum(), values) for each in (found, expected)))
    assert_close(norm.mean, 0.01 * mean)


def test_crossq_bootstraps_from_its_own_critics_in_one_joint_batch():
    algorithm, batch = make_algorithm("crossq", actions=BOX, hidden=8), minibatch(torch.rand(ROWS, 2))
    policy, losses = deepcopy(algorithm.policy), losses_of(algorithm)
    torch.manual_seed(1)
    algorithm.learn(batch)
    torch.manual_seed(1)
    action, log_prob = policy.head.sample(policy.actor(policy.prepare(batch.next_rows)))
    joint = torch.cat(
        [
            torch.cat([batch.rows["observation"], batch.action], 1),
            torch.cat([batch.next_rows["observation"], action], 1),
        ]
    )

    def normal(values):
        return (values - values.mean(0)) / (values.var(0, correction=0) + 1e-3).sqrt()

    layers = policy.critics.layers
    values = torch.stack(
        [last(normal(first(normal(joint))))[:, 0] for first, last in (layers[:2], layers[2:])]
    )
    target = batch.reward + batch.discount * (values[:, ROWS:].amin(0) - log_prob)
    assert losses[0][0] == pytest.approx(
        (batch.weight * (values[:, :ROWS] - target).square()).mean().item(), rel=1e-4
    )
    assert not algorithm._following


@pytest.mark.parametrize("algo", ["crossq", "sac"])
@pytest.mark.parametrize(("log_std", "falls"), [(-1.5, True), (-4, False)])
def test_the_temperature_steers_the_entropy_to_minus_one_for_each_element(algo, log_std, falls):
    """The entropies are -0.2, which lies between the target and its negative, and -5.2."""
    algorithm = make_algorithm(algo, actions=BOX, **{"actor_delay": 1} if algo == "crossq" else {})
    entropy = 2 * (0.5 * math.log(2 * math.pi * math.e) + log_std)
    algorithm.policy.head.sample = lambda _: (torch.zeros(ROWS, 2), torch.full((ROWS,), -entropy))
    algorithm.learn(minibatch(torch.rand(ROWS, 2)))
    assert algorithm.log_temperature[0].sign() == (-1 if falls else 1)


def test_fasttd3_teaches_both_critics_the_lower_targets_distribution():
    algorithm = make_algorithm(
        "fasttd3", actions=BOX, atoms=7, value_limit=3, even_atoms=True, target_noise=0
    )
    shaken(algorithm.target, algorithm.target_actor)
    batch, losses, expected = minibatch(torch.rand(ROWS, 2)), losses_of(algorithm), 0
    seen = batch.next_rows["observation"]
    ahead = algorithm.target.logits(seen, algorithm.target_actor({"": seen})).softmax(2)
    now = algorithm.policy.critics.logits(batch.rows["observation"], batch.action).log_softmax(2)
    for row in range(ROWS):
        lower = ahead[(ahead[:, row] @ torch.linspace(-3, 3, 7)).argmin(), row]
        target = projected(lower, batch.reward[row].item(), batch.discount[row].item(), 3)
        expected -= batch.weight[row] * (now[:, row] @ target).mean() / ROWS
    algorithm.learn(batch)
    assert losses[0][0] == pytest.approx(expected.item(), rel=1e-5)


def test_each_episode_of_fasttd3_keeps_a_noise_of_its_own():
    policy = make_algorithm(
        "fasttd3", actions=spaces.Box(-1, 1, (2000,)), initial_std=0.2, least_std=0.05
    ).policy
    policy.head.exploration.zero_()
    rows = policy.blank_rows(50) | {"noise_std": torch.zeros(50, 1)}
    first = policy.act(rows).state["noise_std"]
    second = policy.act(rows | {"noise_std": first})
    assert_close(second.action.std(1), first[:, 0], rtol=0.1, atol=0)
    assert 0.05 <= first.min() < 0.08 and 0.17 < first.max() <= 0.2
    assert second.state["noise_std"].equal(first)


def test_dagger_descends_the_cross_entropy_and_squared_error_of_the_teachers_action():
    def teacher(observation):
        return int(observation[0] > 0.5), 40 * observation[1:2]

    actions = spaces.Tuple([CHOICE, spaces.Box(0, 20, (1,))])
    algorithm = make_algorithm("dagger", actions=actions, teacher=teacher, epochs=1, minibatches=1)
    shaken(algorithm.policy)
    batch = acted_batch(algorithm.policy)
    seen = batch["observation"][batch["valid"]]
    probabilities, mean, _ = algorithm.policy.distribution({"observation": seen})
    chosen = probabilities.gather(1, (seen[:, :1] > 0.5).long())
    expected = (mean - (4 * seen[:, 1:2] - 1).clamp(max=1)).square() - chosen.log()
    assert_close(algorithm.update(batch, 0)["policy_loss"], expected.mean())


@pytest.mark.parametrize("n_step", [1, 3])
def test_hindsight_takes_goals_from_later_in_the_episode_and_asks_the_env_what_they_pay(n_step):
    env = BitFlip(6)
    replay = Replay(layout := Layout.of(env.observation_space, env.action_space, {}), 100)
    states, final = (
        torch.ones(7, 6).tril(-1).byte()[:, None],
        (torch.arange(7) == 4)[:, None],
    )  # row t has t ones
    rows = {ACHIEVED: states, DESIRED: torch.ones_like(states), "final": final, "terminated": final & False}
    replay.add(
        rows
        | {"action": torch.zeros(7, 1, 1), "reward": -torch.ones(7, 1), "column": torch.zeros(1, 1).long()}
    )
    places = replay.draw(torch.rand(2, 400).double())
    settings = Config(n_step=n_step, gamma=0.5, hindsight_share=1)
    batch = Hindsight(env, layout).relabelled(
        replay, places, replay.transitions(places, n_step, 0.5), settings
    )
    starts, goals = (batch.rows[name].sum(1).numpy() for name in (ACHIEVED, DESIRED))
    assert set(zip(starts, goals, strict=True)) == {
        (at, later) for at in range(4) for later in range(at + 1, 5)
    } | {(5, 6)}
    ways = goals - starts
    assert batch.reward.numpy() == pytest.approx(
        [-sum(0.5**k for k in range(min(n_step, way - 1))) for way in ways]
    )
    assert batch.discount.numpy() == pytest.approx(np.where(ways > n_step, 0.5**n_step, 0))
    assert batch.next_rows[DESIRED].equal(batch.rows[DESIRED])
