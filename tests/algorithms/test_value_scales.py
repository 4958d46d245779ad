"""The size of the rewards may change how fast values are learned, but never what is learned."""

from functools import partial

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms import DQN, ActorCritic
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.models.heads.atoms import Atoms
from axiomrl.models.value_scales import ReturnNormalizer
from tests.algorithms.plain import BOX
from tests.batches import CHOICE, acted_batch, flat_parameters, make_algorithm, make_policy, make_qmix
from tests.running import train_serially
from tests.scaled_tasks import LatePrize, RareFlag

ON_POLICY = ["appo", "impala", "ppo", "a2c", "pqn"]
FROM_REPLAY = ["dqn", "rainbow", "sac", "crossq", "td3", "fasttd3"]
FEW_EXAMPLES = settings(max_examples=2, phases=[Phase.generate])
SMALL = {"hidden": 8, "lr": 0.003, "minibatches": 2, "normalize_obs": False}
OF_REPLAY = {"learning_starts": 0, "batch_size": 16, "replay_ratio": 0.05, "replay_size": 1000}


def new_algorithm(algo, **own):
    torch.manual_seed(0)
    own = SMALL | ({"epochs": 1} if algo in ("impala", "a2c") else {}) | own
    if algo == "qmix":
        return make_qmix(**own)
    is_replayed = find_algorithm(algo).learns_from == "replay"
    actions = BOX if algo in ("sac", "crossq", "td3", "fasttd3") else CHOICE
    return make_algorithm(algo, actions=actions, **OF_REPLAY | own if is_replayed else own)


def train(algorithm, change, updates=3):
    """On the same batches each time, with that change to their rewards. Returns the last one's first rows."""
    torch.manual_seed(1)
    actor = make_policy(actions=BOX if algorithm.policy.layout.actions.continuous_size else CHOICE)
    for _ in range(updates):
        batch = acted_batch(actor) | {"column": torch.arange(6)[None]}
        batch |= dict.fromkeys(algorithm.policy.layout.fields, batch["observation"])
        if isinstance(algorithm, ActorCritic):  # on-policy, so that V-trace takes each reward in full
            batch["log_prob"] = algorithm.policy(batch).log_prob.detach()
        statistics = algorithm.update(batch | {"reward": change(batch["reward"])}, 0)
        assert statistics["skipped_steps"] == 0
        algorithm.review({name: value.item() for name, value in statistics.items()})
    return {name: values[0] for name, values in batch.items()} | {
        name: torch.zeros(6, *shape) for name, (shape, _) in algorithm.policy.carried.items()
    }


@torch.no_grad()
def answers(policy, rows):
    return policy.value(rows), policy.act(rows, greedy=True).action


def learned(algo, change):
    algorithm = new_algorithm(algo)
    return answers(algorithm.policy, train(algorithm, change))


@pytest.mark.parametrize("algo", [*ON_POLICY, "qmix", *FROM_REPLAY])
@FEW_EXAMPLES
@given(exponent=st.floats(-12, 25).filter(lambda exponent: abs(exponent) > 0.1))
def test_multiplying_every_reward_multiplies_the_values_and_keeps_the_policy(algo, exponent):
    factor = 10**exponent
    values, actions = learned(algo, lambda rewards: rewards)
    scaled_values, scaled_actions = learned(algo, lambda rewards: factor * rewards)
    assert_close(scaled_values / factor, values, atol=2e-3 * values.abs().max().item(), rtol=0)
    assert_close(scaled_actions, actions, atol=1e-3, rtol=0)


@pytest.mark.parametrize("algo", [*ON_POLICY, *FROM_REPLAY])
@FEW_EXAMPLES
@given(exponent=st.floats(-9, -4))
@pytest.mark.thorough_after(4)
def test_a_tiny_step_cost_beside_a_prize_changes_neither_values_nor_policy(algo, exponent):
    def with_cost(cost):
        algorithm = new_algorithm(algo)
        train(algorithm, lambda noise: 100.0 * (noise > 1) - cost)
        rows = train(
            algorithm, lambda noise: torch.full_like(noise, -cost), updates=6
        )  # no prize for a while
        return answers(algorithm.policy, rows)

    (values, actions), (costly_values, costly_actions) = with_cost(0.0), with_cost(10**exponent)
    assert values.abs().max() > 0.5
    assert_close(costly_values, values, atol=0.02 * values.abs().max().item(), rtol=0)
    assert_close(costly_actions, actions, atol=0.02, rtol=0)


@pytest.mark.parametrize("algo", [*ON_POLICY, *FROM_REPLAY])
@pytest.mark.parametrize("factor", [1e-6, 1000])
def test_values_and_actions_are_kept_when_rewards_leap_or_collapse(algo, factor):
    algorithm = new_algorithm(algo, gamma=0, minibatches=1, **{"renorm_after": 0} if algo == "crossq" else {})
    policy, rows = algorithm.policy, train(algorithm, lambda rewards: rewards + 1)
    scale = policy.returns.std if algo in ON_POLICY else policy.reward_unit.size
    before, first_scale = answers(policy, rows), scale.clone()

    algorithm.steer({"lr": 0.0})
    if algo in FROM_REPLAY:
        algorithm.replay.rings["reward"].items *= factor
    statistics = {name: tensor.clone() for name, tensor in policy.state_dict().items() if "norms" in name}
    train(algorithm, lambda rewards: factor * rewards, updates=1 if factor > 1 else 5)
    policy.load_state_dict(policy.state_dict() | statistics)  # CrossQ's batch norms go on averaging
    assert not 0.85 < scale / first_scale < 1.15
    assert_close(answers(policy, rows), before, atol=3e-3, rtol=1e-3)


@given(seed=st.integers(0, 10**6), drift=st.floats(-2, 2), spread=st.floats(0.3, 3))
def test_a_drifting_scale_moves_values_only_towards_their_returns(seed, drift, spread):
    torch.manual_seed(seed)
    scale, valid, outputs = ReturnNormalizer(), torch.ones(8, 8, dtype=torch.bool), torch.randn(8, 8)
    scale.rescale(torch.randn(8, 8), outputs, valid)
    values, returns = scale.restore(outputs), drift + spread * (outputs + torch.randn(8, 8))
    ratio, shift = scale.rescale(returns, values, valid)
    moved = scale.restore(ratio * outputs + shift)
    assert (moved - returns).square().mean() <= (values - returns).square().mean() + 1e-5


def test_a_teams_value_is_kept_when_the_scale_moves():
    algorithm = new_algorithm("qmix")
    policy, rows = algorithm.policy, train(algorithm, lambda rewards: rewards)
    teams = {name: rows[name].view(1, 3, 2, -1) for name in policy.layout.fields}
    utilities, first_scale = torch.randn(1, 3, 2), policy.returns.std.clone()
    before = policy.returns.restore(policy.mixed(utilities, teams))
    algorithm.steer({"lr": 0.0})
    train(algorithm, lambda rewards: 1000 * rewards + 500, updates=1)
    assert policy.returns.std > 3 * first_scale
    assert_close(policy.returns.restore(policy.mixed(utilities, teams)), before, atol=1e-3, rtol=1e-3)


def test_target_networks_move_with_the_scale_too():
    algorithm = new_algorithm("dqn", target_rate=1e-9)
    parts = algorithm.policy.prepare(train(algorithm, lambda rewards: rewards))
    before = algorithm.policy.reward_unit.restore(algorithm.target(parts))
    train(algorithm, lambda rewards: 30 * rewards)
    assert_close(algorithm.policy.reward_unit.restore(algorithm.target(parts)), before, atol=1e-4, rtol=1e-4)


def test_one_pass_makes_the_step_that_it_would_make_with_the_scale_moved_beforehand():
    """With two epochs the scale moves before any gradient is taken, and here the update stops after one."""
    weights = []
    for epochs in (1, 2):
        algorithm = new_algorithm("a2c", epochs=epochs, minibatches=1, max_grad_norm=1e-4)
        for size in (1, 100):
            torch.manual_seed(size)
            batch, steps = acted_batch(algorithm.policy), algorithm.gradient_steps
            algorithm.update(
                batch | {"reward": size * batch["reward"]}, 0, partial(has_stepped, algorithm, steps)
            )
        weights.append(flat_parameters(algorithm.policy))
    assert_close(*weights, atol=1e-5, rtol=1e-4)


def has_stepped(algorithm, steps):
    return algorithm.gradient_steps > steps


def test_an_override_of_learn_gets_the_envs_own_rewards_unless_it_asks_for_scaled_ones():
    class Overrides(DQN):
        def learn(self, batch):
            seen.append(batch.reward.max().item())
            return super().learn(batch)

    class Asks(Overrides):
        scales_rewards = True

    for algo, reward in ((Overrides, 7), (Asks, 1)):
        seen, plain = [], new_algorithm("dqn")
        train(algo(plain.policy, plain.settings), lambda rewards: torch.full_like(rewards, 7))
        assert seen[-1] == pytest.approx(reward)


def test_such_an_override_gets_them_also_with_weights_that_were_learned_in_another_unit():
    class Overrides(DQN):
        def learn(self, batch):
            return super().learn(batch)

    lender = new_algorithm("dqn")
    rows = train(lender, lambda rewards: 50 * rewards)
    before = answers(lender.policy, rows)
    assert lender.policy.reward_unit.size > 10
    assert Overrides(lender.policy, lender.settings).policy.reward_unit.size == 1
    assert_close(answers(lender.policy, rows), before)


@pytest.mark.parametrize("even", [False, True])
def test_atoms_spread_out_to_hold_a_return_and_keep_the_means_that_they_held(even):
    atoms, reward, ends = Atoms(51, 100, even), torch.tensor([-3.0, 0.5, 20, 1e6]), torch.zeros(4)
    anything = torch.full((4, 51), 1 / 51)
    logits = atoms.backed_up(anything, reward, ends)[:3].clamp(min=1e-12).log() - atoms.prior
    atoms.observe(torch.tensor([-3.0, 0.5, 20, 0]), reward, ends)
    assert atoms.shortfall > 1 and not atoms.widen() and atoms.shortfall < 1
    assert_close(atoms.mean(logits), reward[:3], atol=1e-3, rtol=1e-3)
    assert_close(atoms.backed_up(anything, reward, ends) @ atoms.support, reward, atol=1e-3, rtol=1e-4)


def test_atoms_that_hold_every_possible_return_stay_where_they_are_however_the_critic_errs():
    atoms = Atoms(51, 100, even=False)
    atoms.observe(torch.full((2,), 100.0), torch.tensor([0.9, -0.9]), torch.full((2,), 0.99))
    assert atoms.shortfall == pytest.approx(0.9, rel=1e-3)


QUICK = {"num_envs": 16, "rollout": 16, "hidden": 16, "lr": 0.01, "n_step": 1, "learning_starts": 300}
QUICK |= {"total_steps": 6000, "batch_size": 128, "replay_ratio": 0.1, "lr_schedule": "linear"}
TASKS = {
    "a crash that becomes rare": {"prize": -1e4, "usual": -1, "chance": 0.2, "stop": 60},
    "a prize that is found late": {"prize": 100, "usual": -1e-3, "chance": 0.1, "start": 150},
    "a first prize after no reward": {"prize": 100, "usual": 0, "chance": 0.1, "start": 150},
    "a prize far above the usual": {"prize": 3e4, "usual": 1, "chance": 0.02, "start": 50},
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("algo", ["dqn", "rainbow", "fasttd3", "td3", "sac"])
@pytest.mark.thorough
def test_replay_counts_every_reward_in_full(algo, task):
    kwargs = TASKS[task] | {"box": algo not in ("dqn", "rainbow")}
    explores = {"exploration_share": 10} if algo == "dqn" else {}
    if algo == "rainbow" and kwargs["chance"] < 0.1:
        # Its noise may never try both actions in so rare a state.
        explores = {"noisy": False, "exploration_share": 10}
    agent = axiomrl.load(train_serially(algo=algo, env=RareFlag, env_kwargs=kwargs, **QUICK, **explores))
    env, action = RareFlag(**kwargs), agent.act([1])
    env.cue = 1
    assert agent.value([1]) == pytest.approx(env.pay(action), rel=0.15)
    assert agent.value([0]) == pytest.approx(env.usual, abs=0.02 * abs(env.prize))
    if not kwargs["box"]:  # an actor of Boxes may have stopped exploring before the first prize
        assert action == (env.prize > 0)


@pytest.mark.parametrize("algo", ["appo", "dqn"])
def test_a_run_that_starts_from_another_takes_the_scale_of_its_own_rewards(algo):
    short = {"algo": algo, "env": RareFlag, "hidden": 4} | ({"learning_starts": 50} if algo == "dqn" else {})
    first = train_serially(**short, env_kwargs={"prize": 20, "usual": -10, "chance": 0.5}, run_dir="first")
    second = train_serially(**short, env_kwargs={"prize": 2, "usual": -1, "chance": 0.5}, init_from=first.dir)
    policies = [axiomrl.load(run).policy for run in (first, second)]
    before, after = (policy.returns.std if algo == "appo" else policy.reward_unit.size for policy in policies)
    assert after / before == pytest.approx(0.1, rel=0.2)


@pytest.mark.thorough
def test_a_prize_that_has_recurred_keeps_its_value_through_a_long_pause():
    kwargs = {"prize": 100, "usual": -1e-3, "chance": 0.2, "stop": 150}
    run = train_serially(env=RareFlag, env_kwargs=kwargs, num_envs=16, rollout=16, total_steps=12_000)
    assert axiomrl.load(run).value([1]) == pytest.approx(100, rel=0.25)


@pytest.mark.thorough
def test_default_rainbow_takes_the_larger_of_two_rare_prizes():
    kwargs = {"prize": 30_000, "usual": 1, "chance": 1 / 400}
    run = axiomrl.train(
        algo="rainbow", env=RareFlag, env_kwargs=kwargs, total_steps=30_000, serial=True, device="cpu"
    )
    agent = axiomrl.load(run)
    assert agent.act([1]) == 1 and agent.value([1]) == pytest.approx(30_000, rel=0.15)


@pytest.mark.thorough
def test_default_appo_values_a_late_prize_alike_with_and_without_a_step_cost():
    values = []
    for cost in (0, 0.001):
        run = axiomrl.train(
            env=LatePrize, env_kwargs={"cost": cost}, total_steps=442_000, serial=True, device="cpu"
        )
        values.append(axiomrl.load(run).value([0.99]))
    # After six prizes, both are on their way to 91.
    assert min(values) > 19 and values[1] == pytest.approx(values[0], rel=0.2)
