"""CQL, DDPG and the adversarial reward, against their papers' equations."""

import math
from copy import deepcopy

import pytest
import torch
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from axiomrl.replay.store import Replay
from tests.algorithms import plain
from tests.algorithms.plain import BOX, PLAIN, ROWS, random_minibatch
from tests.algorithms.test_further_papers import losses_of
from tests.batches import CHOICE, acted_batch, make_algorithm


def test_ddpg_steps_one_critic_to_its_targets_value_and_then_the_actor_up_that_critic():
    algorithm, batch = make_algorithm("ddpg", actions=BOX, **PLAIN), random_minibatch(BOX)
    plain.scramble(algorithm.policy, algorithm.target, algorithm.target_actor)
    actors = (algorithm.actor, algorithm.target_actor)
    actor, target_actor = (plain.mlp(4, 2, plain.weights_in(each)) for each in actors)
    (critic,), (target,) = map(plain.twin_mlps, (algorithm.policy.critics, algorithm.target))
    algorithm.critic_optimizer.lr = algorithm.actor_optimizer.lr = plain.LR
    algorithm.learn(batch)

    seen, following = batch.rows["observation"], batch.next_rows["observation"]
    (next_value,) = plain.action_values([target], following, target_actor(following).tanh())
    (value,) = plain.action_values([critic], seen, batch.action)
    errors = value - (batch.reward + batch.discount * next_value).detach()
    plain.descend(plain.adam(critic), (batch.weight * errors.square()).mean())
    plain.descend(plain.adam(actor), -plain.action_values([critic], seen, actor(seen).tanh())[0].mean())
    plain.polyak(target, critic)
    plain.polyak(target_actor, actor)
    plain.assert_same(plain.twin_weights(algorithm.policy.critics), plain.weights_in(critic))
    plain.assert_same(plain.twin_weights(algorithm.target), plain.weights_in(target))
    plain.assert_same(plain.weights_in(*actors), plain.weights_in(actor, target_actor))


def test_cql_adds_the_gap_to_the_legal_choices_log_sum_exp_to_the_double_q_loss():
    algorithm, batch = make_algorithm("cql", **PLAIN, conservatism=2), random_minibatch(CHOICE)
    plain.scramble(algorithm.policy, algorithm.target)
    masks = [torch.rand(ROWS, 3) < 0.5 for _ in range(2)]
    masks[0].scatter_(1, batch.action.long(), True)
    masks[1][:, 0] = True
    batch.rows["action_mask"], batch.next_rows["action_mask"] = masks
    losses, total = losses_of(algorithm), 0
    algorithm.learn(batch)
    for row in range(ROWS):
        seen, following = ({"": rows["observation"][row : row + 1]} for rows in (batch.rows, batch.next_rows))
        values, ahead = algorithm.critics(seen)[0], algorithm.critics(following)[0]
        best = max((option for option in range(3) if masks[1][row, option]), key=lambda option: ahead[option])
        target = batch.reward[row] + batch.discount[row] * algorithm.target(following)[0, best]
        value = values[int(batch.action[row])]
        total += batch.weight[row] * (
            (value - target) ** 2 / 2 + 2 * (values[masks[0][row]].logsumexp(0) - value)
        )
    assert losses[0][0] == pytest.approx(total.item() / ROWS, rel=1e-5)


def test_cqls_penalty_for_a_box_estimates_the_log_of_the_integral_over_all_actions():
    algorithm = make_algorithm("cql", actions=BOX, **PLAIN, action_samples=1000)
    batch, critics = random_minibatch(BOX), algorithm.policy.critics
    plain.scramble(critics)
    losses = losses_of(algorithm)
    algorithm.learn(batch)
    grid = torch.cartesian_prod(*[torch.linspace(-0.98, 0.98, 50)] * 2)
    integrals = [
        critics(seen.expand(len(grid), 4), grid).logsumexp(1) + math.log(4 / len(grid))
        for seen in batch.rows["observation"]
    ]
    gap = torch.stack(integrals, 1) - critics(batch.rows["observation"], batch.action)
    assert losses[0][1]["penalty"].item() == pytest.approx(gap.mean().item(), abs=0.02)


def imitating(terminated=False, **settings):
    """Its dataset is one step, over and over: from ones, by action 2, to ones."""
    algorithm = make_algorithm("ppo", imitate="shown", normalize_obs=False, gamma=0.9, **settings)
    final = torch.tensor([[False], [True]])
    shown = {"observation": torch.ones(2, 1, 4), "action": torch.full((2, 1, 1), 2.0), "reward": 0.0 * final}
    algorithm.dataset = Replay(algorithm.policy.layout, 2)
    algorithm.dataset.add(
        shown | {"final": final, "terminated": final & terminated, "column": torch.zeros(1, 1).long()}
    )
    return algorithm, algorithm._addons["imitate"]


def inputs_of(batch, sees_actions):
    """The discriminator's, [T, B, size]. An action has three constants before its one-hot code."""
    seen = batch["observation"]
    if not sees_actions:
        return torch.cat([seen[:-1], seen[1:]], 2)
    code = torch.nn.functional.one_hot(batch["action"][:-1, :, 0].long(), 3)
    return torch.cat([seen[:-1], torch.tensor([1, 1, math.log(2)]).expand(*code.shape), code], 2)


@pytest.mark.parametrize("sees_actions", [True, False])
def test_the_discriminator_has_gails_loss_with_a_gradient_penalty_and_pays_its_reward(sees_actions):
    algorithm, imitation = imitating(imitate_actions=sees_actions)
    batch, losses = acted_batch(algorithm.policy), losses_of(algorithm)
    rewards, layers, valid = (
        imitation.prepared(batch)["reward"],
        imitation.discriminator.layers,
        batch["valid"],
    )
    logits = layers(inputs_of(batch, sees_actions)).squeeze(2)
    assert_close(rewards[valid], -(1 - logits.sigmoid()).log()[valid[:-1]])
    shown = {"observation": torch.ones(2, 1, 4), "action": torch.full((2, 1, 1), 2)}
    real = inputs_of(shown, sees_actions).requires_grad_()
    penalty = 0.1 * torch.autograd.grad(layers(real), real)[0].square().sum()
    loss = -logsigmoid(-logits[::4][valid[:-1:4]]).mean() - logsigmoid(layers(real)) + penalty
    assert losses[0][0] == pytest.approx(loss.item(), rel=1e-5)


def test_a_terminal_step_goes_on_paying_only_if_the_datasets_episodes_terminate():
    rewards = []
    for terminated in (False, True):
        torch.manual_seed(0)
        algorithm, imitation = imitating(terminated)
        batch = acted_batch(algorithm.policy)
        rewards.append(imitation.prepared(batch)["reward"][batch["valid"]])
    is_terminal = batch["terminated"].roll(-1, 0)[batch["valid"]]
    assert is_terminal.any()
    assert_close(rewards[1], rewards[0] * torch.where(is_terminal, 1 / (1 - 0.9), 1))


def test_the_envs_reward_is_mixed_in_by_its_usual_size():
    algorithm, imitation = imitating(imitate_weight=0.25)
    batch, _ = acted_batch(algorithm.policy), losses_of(algorithm)
    valid, own = batch["valid"], deepcopy(imitation.discriminator.layers)
    style = -logsigmoid(-own(inputs_of(batch, True))).squeeze(2)[valid[:-1]]
    task = batch["reward"][valid] / batch["reward"][valid].square().mean().sqrt()
    mixed = imitation.prepared(batch | {"reward": 1000 * batch["reward"]})["reward"]
    assert_close(mixed[valid], 0.25 * style + 0.75 * task)
