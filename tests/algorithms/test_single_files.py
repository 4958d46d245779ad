"""The readable single files under docs/ make the library's update."""

import math
import re

import pytest
import torch
from gymnasium import spaces
from torch.nn.utils import vector_to_parameters
from torch.testing import assert_close

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.usercode.importing import import_module
from tests.batches import acted_batch, flat_parameters, make_algorithm
from tests.running import ROOT

both_files = pytest.mark.parametrize("algo", ["ppo", "impala"])


@both_files
def test_same_batch_and_weights_give_the_same_update(algo):
    single = import_module(str(ROOT / "docs" / f"{algo}.py"))
    library = make_algorithm(
        algo,
        normalize_obs=False,
        normalize_returns=False,
        minibatches=1,
        epochs=getattr(single, "EPOCHS", 1),
        lr=single.LR,
        gamma=single.GAMMA,
        gae_lambda=single.LAMBDA,
        max_grad_norm=single.MAX_GRAD_NORM,
        value_weight=single.VALUE_WEIGHT,
        entropy_weight=single.ENTROPY_WEIGHT,
        clip=getattr(single, "CLIP", 1),
    )
    policy = library.policy
    ours = torch.nn.ModuleList([policy.actor, policy.head, policy.critic, policy.value_head])
    agent = single.Agent(4, 3)
    start = flat_parameters(ours)
    vector_to_parameters(start.clone(), agent.parameters())
    optimizer = torch.optim.Adam(agent.parameters(), single.LR, eps=1e-5)

    for _ in range(3):  # Adam's first step shows only the gradient's signs
        batch = acted_batch(policy, rollout=16, columns=8)
        batch["log_prob"] += 0.3 * torch.randn_like(batch["log_prob"])
        library.update(batch, progress=0)
        plain = batch | {"action": batch["action"].squeeze(-1).long()}
        single.update(agent, optimizer, plain, *([1] if algo == "ppo" else []))

    assert (flat_parameters(ours) - start).abs().max() > single.LR
    assert_close(flat_parameters(agent), flat_parameters(ours), atol=1e-5, rtol=0)


def off_policy_pair(algo, actions, **settings):
    single = import_module(str(ROOT / "docs" / f"{algo}.py"))
    settings |= {
        "activation": "relu",
        "normalize_obs": False,
        "lr": single.LR,
        "target_rate": single.TARGET_RATE,
    }
    return single, make_algorithm(algo, actions=actions, **settings)


def transitions(action):
    plain = [
        torch.randn(32, 4),
        action,
        3 * torch.randn(32),
        0.9 * (torch.rand(32) < 0.8),
        torch.randn(32, 4),
    ]
    return plain, Minibatch({"observation": plain[0]}, *plain[1:4], {"observation": plain[4]}, torch.ones(32))


def test_dqn_makes_the_same_update():
    single, library = off_policy_pair("dqn", spaces.Discrete(3), max_grad_norm=10)
    agent, target, start = single.Agent(4, 3), single.Agent(4, 3), flat_parameters(library.values)
    for each in library.target.parameters():  # or it would agree with the agent on the best action
        each.normal_(std=0.2)
    vector_to_parameters(start.clone(), agent.parameters())
    vector_to_parameters(flat_parameters(library.target), target.parameters())
    optimizer = torch.optim.Adam(agent.parameters(), single.LR, eps=1e-5)
    for _ in range(3):
        plain, batch = transitions(torch.randint(3, (32, 1)).float())
        library.learn(batch)
        single.update(agent, target, optimizer, plain)
    assert (flat_parameters(agent) - start).abs().max() > single.LR
    assert_close(flat_parameters(agent), flat_parameters(library.values), atol=1e-5, rtol=0)
    assert_close(flat_parameters(target), flat_parameters(library.target), atol=1e-5, rtol=0)


def test_sac_makes_the_same_update():
    def one_by_one(twins):
        layers = list(zip(twins.weights, twins.biases, strict=True))
        return torch.cat(
            [each[twin].detach().t().flatten() for twin in (0, 1) for layer in layers for each in layer]
        )

    single, library = off_policy_pair("sac", spaces.Box(-1, 1, (2,)), max_grad_norm=1e6)
    policy, agent = library.policy, single.Agent(4, 2)
    actor = torch.nn.ModuleList([policy.actor, policy.head])
    vector_to_parameters((start := flat_parameters(actor)).clone(), agent.actor.parameters())
    for critics in (agent.critics, agent.targets):
        vector_to_parameters(one_by_one(policy.critics), critics.parameters())
    for _ in range(3):
        plain, batch = transitions(2 * torch.rand(32, 2) - 1)
        with torch.random.fork_rng([]):
            library.learn(batch)
        single.update(agent, plain)
    assert (flat_parameters(actor) - start).abs().max() > single.LR
    ours = [
        flat_parameters(actor),
        one_by_one(policy.critics),
        one_by_one(library.target),
        *library.log_temperature,
    ]
    theirs = [*map(flat_parameters, (agent.actor, agent.critics, agent.targets)), agent.log_temperature]
    assert_close(ours, theirs, atol=2e-5, rtol=0)


def run_alone(algo, length, monkeypatch):
    """Runs the file's own loop. Returns it, and the batches that it updated on."""
    file, batches = ROOT / "docs" / f"{algo}.py", []
    assert not re.search(r"(import|from) axiomrl", file.read_text())
    single = import_module(str(file))
    update = single.update

    def noting(*arguments):
        batches.append(arguments[-1])
        update(*arguments)

    monkeypatch.setattr(single, "update", noting)
    single.main(length)
    return single, batches


def assert_steps_of_cartpole(observation, action, reward, terminated, following):
    """The cart and the pole move at their speeds for 0.02 s, and the action pushes the cart."""
    assert_close(following[:, ::2], observation[:, ::2] + 0.02 * observation[:, 1::2])
    assert (following[:, 1] > observation[:, 1]).equal(action == 1)
    assert (reward == 1).all()
    assert terminated.equal((following[:, 0].abs() > 2.4) | (following[:, 2].abs() > math.radians(12)))


@both_files
def test_an_on_policy_file_updates_on_the_steps_that_its_envs_took(algo, monkeypatch, capsys):
    _, (first, second) = run_alone(algo, 2, monkeypatch)
    assert second["observation"][0].equal(first["observation"][-1])
    for batch in (first, second):
        acted = ~batch["final"][:-1]
        now = (batch[name][:-1][acted] for name in ("observation", "action", "reward"))
        assert_steps_of_cartpole(*now, *(batch[name][1:][acted] for name in ("terminated", "observation")))
    returns = re.findall(r"update \d: return (.*)", capsys.readouterr().out)
    assert len(returns) == 2 and 10 < float(returns[0]) < 40  # chance keeps the pole up for about 22 steps


def test_the_dqn_file_updates_on_the_steps_that_its_env_took(monkeypatch, capsys):
    single, batches = run_alone("dqn", 1020, monkeypatch)
    observation, action, reward, discount, following = map(torch.cat, zip(*batches, strict=True))
    assert_steps_of_cartpole(observation, action, reward, discount == 0, following)
    assert (discount[discount > 0] == single.GAMMA).all()
    step, total = re.findall(r"step (\d+): return (\d+)", capsys.readouterr().out)[0]
    assert int(total) == int(step) + 1


def test_the_sac_file_updates_on_the_steps_that_its_env_took(monkeypatch, capsys):
    single, batches = run_alone("sac", 1005, monkeypatch)
    observation, action, reward, discount, following = map(torch.cat, zip(*batches, strict=True))
    (cos, sin, speed), torque = observation.unbind(1), 2 * action.squeeze(1)
    cost = sin.atan2(cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    assert_close(reward, -cost, atol=1e-4, rtol=0)
    assert_close(following[:, 2], (speed + 0.05 * (15 * sin + 3 * torque)).clamp(-8, 8), atol=1e-4, rtol=0)
    assert (discount == single.GAMMA).all()  # its episodes end only by the time limit
    assert re.findall(r"step (\d+): return -", capsys.readouterr().out) == ["199", "399", "599", "799", "999"]
