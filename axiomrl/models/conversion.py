"""Starts an actor with critics of actions, such as SAC's, from an actor-critic policy, such as IQL's."""

import logging
from typing import Any

import torch

from axiomrl.models.action_values import BoundedPolicy
from axiomrl.models.heads.explorers import SquashedHead
from axiomrl.models.policy import ActorCriticPolicy, Policy, Tensors

log = logging.getLogger(__name__)
IQL_CRITICS = "0."  # begins their names among the networks that the algorithm owns


def can_convert(kind: str, network: type[Policy]) -> bool:
    """Whether a network of that class can take the actor of a stored policy of that kind."""
    has_plain_actor = issubclass(network, BoundedPolicy) and network.make_actor is Policy.make_actor
    return kind == ActorCriticPolicy.kind and has_plain_actor


def converted(policy: Policy, state: dict[str, Any], std_speed: float) -> Tensors:
    """The policy's weights, with the actor of an algorithm's stored `state`, and its critics if they fit.

    Under `--squash clip`, the greedy actions are then as they were.
    """
    own, lent = policy.state_dict(), state["policy"]
    weights = {name: lent[name] for name in own if name.startswith(("inputs.", "actor.")) and name in lent}
    weight, bias = lent["head.gaussian.mean.weight"], lent["head.gaussian.mean.bias"]
    if isinstance(policy.head, SquashedHead):
        weights["head.moments.weight"] = torch.cat([weight, torch.zeros_like(weight)])
        weights["head.moments.bias"] = torch.cat([bias, std_speed * lent["head.gaussian.scaled_log_std"]])
    else:
        weights |= {"head.centre.weight": weight, "head.centre.bias": bias}
    critics = {
        f"critics.{name.removeprefix(IQL_CRITICS)}": tensor
        for name, tensor in state["private"].items()
        if name.startswith(IQL_CRITICS)
    }
    wanted = {name: tensor.shape for name, tensor in own.items() if name.startswith("critics.")}
    if {name: tensor.shape for name, tensor in critics.items()} != wanted:
        log.info("Took the actor from --init-from. The critics start afresh.")
        return own | weights
    log.info("Took the actor and the critics from --init-from.")
    unit = {"reward_unit.size": lent["returns.std"], "reward_unit.count": torch.ones(())}
    return own | weights | critics | unit
