"""Policies and batches for tests that need no env."""

import torch
from gymnasium import spaces

from axiomrl.algorithms import QMIX
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.config.own_settings import fixed_settings
from axiomrl.config.settings import Config
from axiomrl.envs.adapters.pettingzoo import with_global_state
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.carry import carried_by
from axiomrl.models.policy import ActorCriticPolicy

VECTOR, CHOICE = spaces.Box(-1, 1, (4,)), spaces.Discrete(3)


def make_policy(observations=VECTOR, actions=CHOICE, info=(), network=ActorCriticPolicy, **settings):
    return network(Layout.of(observations, actions, dict(info)), Config(**settings))


def make_algorithm(algo="appo", observations=VECTOR, actions=CHOICE, device="cpu", **settings):
    network = find_algorithm(algo).network_for(Layout.of(observations, actions, {}))
    policy = make_policy(observations, actions, network=network, algo=algo, **settings).to(device)
    return find_algorithm(algo)(policy, Config(algo=algo, **settings))


def make_qmix(device="cpu", **settings):
    """For a team of two."""
    layouts = with_global_state(dict.fromkeys("ab", make_policy().layout), VECTOR)
    config = Config(algo="qmix", **fixed_settings(QMIX) | settings)
    return QMIX(QMIX.network(PolicyMap.of(layouts, {}).layouts[0], config).to(device), config)


@torch.no_grad()
def acted_batch(policy, rollout=8, columns=6, ending=0.2):
    """Random observations, with the actions, log-probabilities and states that acting step by step gives."""
    shape = (rollout + 1, columns)
    batch = {"final": torch.rand(shape) < ending, "reward": torch.randn(shape)}
    batch["terminated"] = batch["final"] & (torch.rand(shape) < 0.5)
    batch["valid"] = ~batch["final"]
    batch["valid"][-1] = False
    for name, (row_shape, dtype) in policy.layout.fields.items():
        scale = {"float32": 1, "uint8": 255}.get(dtype, 2)
        batch[name] = (torch.rand(*shape, *row_shape) * scale).to(getattr(torch, dtype))

    blank = {name: torch.zeros(columns, *row_shape) for name, (row_shape, _) in policy.carried.items()}
    state = torch.randn(columns, policy.state_size)
    decisions, values, first_state = [], [], state
    for row in range(rollout + 1):
        rows = blank | {name: each[row] for name, each in batch.items()} | {"state": state}
        values.append(policy.value(rows))
        decisions.append(policy.act(rows))
        state = (
            carried_by(decisions[-1].state)["state"] * ~rows["final"][:, None] if policy.state_size else state
        )
    return batch | {
        "episode_start": torch.nn.functional.pad(batch["final"][:-1], (0, 0, 1, 0)),
        "action": torch.stack([each.action for each in decisions]),
        "log_prob": torch.stack([each.log_prob for each in decisions]),
        "acted_value": torch.stack(values),
        **({"state": first_state.unsqueeze(0)} if policy.state_size else {}),
    }


def flat_parameters(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])
