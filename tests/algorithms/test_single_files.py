"""The readable single files under docs/ make the library's update."""

import re

import pytest
import torch
from gymnasium import spaces
from torch.nn.utils import vector_to_parameters
from torch.testing import assert_close

from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.config.imports import import_module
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


@pytest.mark.parametrize(("algo", "length"), [("ppo", 2), ("impala", 2), ("dqn", 1020), ("sac", 1005)])
def test_it_runs_without_the_library(algo, length, capsys):
    file = ROOT / "docs" / f"{algo}.py"
    assert not re.search(r"(import|from) axiomrl", file.read_text())
    import_module(str(file)).main(length)
    assert re.search(r"\d: return", capsys.readouterr().out)
