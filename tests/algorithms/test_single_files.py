"""The readable single files under docs/ make the library's update."""

import re

import pytest
import torch
from torch.testing import assert_close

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
    torch.nn.utils.vector_to_parameters(start.clone(), agent.parameters())
    optimizer = torch.optim.Adam(agent.parameters(), single.LR, eps=1e-5)

    for _ in range(3):  # Adam's first step shows only the gradient's signs
        batch = acted_batch(policy, rollout=16, columns=8)
        batch["log_prob"] += 0.3 * torch.randn_like(batch["log_prob"])
        library.update(batch, progress=0)
        plain = batch | {"action": batch["action"].squeeze(-1).long()}
        single.update(agent, optimizer, plain, *([1] if algo == "ppo" else []))

    assert (flat_parameters(ours) - start).abs().max() > single.LR
    assert_close(flat_parameters(agent), flat_parameters(ours), atol=1e-5, rtol=0)


@both_files
def test_it_runs_without_the_library(algo, capsys):
    file = ROOT / "docs" / f"{algo}.py"
    assert not re.search(r"(import|from) axiomrl", file.read_text())
    import_module(str(file)).main(updates=2)
    assert "update 2: return" in capsys.readouterr().out
