"""Turns the content of a checkpoint of an earlier format into today's."""

import math
from typing import Any

import torch

from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.policy_map import SHARED

FIRST_WITH_REMAINDERS = 5
# Format 4 capped rewards by these.
CAPS = ("returns.peak", "reward_unit.periods", "reward_unit.counts", "reward_unit.largest")
WITH_REWARD_UNIT = ("action-values", "squashed", "noisy", "rainbow", "cross", "mixed-noise")


def migrated(data: dict[str, Any]) -> dict[str, Any]:
    """A buffer that a format lacks needs no step here if its first value will do: see `load_weights`."""
    if data["format_version"] < 2:
        data = _with_policy_map(data)
    if data["format_version"] < 4:
        data["config"].setdefault("legacy", True)
    if data["format_version"] < 5:
        data = _without_caps(_with_named_opponents(data))
    return data


def _with_policy_map(data: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held one policy."""
    return data | {
        "roster": {"roles": {SHARED: data["layout"]}, "agents": {}},
        "tally": data["tally"] | {"gradient_steps": data["algorithm"]["optimizer"]["steps"]},
        "algorithms": [data["algorithm"] | {"kind": "actor-critic"}],
        "coach": {},
    }


def _with_named_opponents(data: dict[str, Any]) -> dict[str, Any]:
    """Self-play stored each opponent as one vector: the tensors of all policies, end to end."""
    policies = [state["policy"] for state in data["algorithms"]]
    sizes = [tensor.numel() for policy in policies for tensor in policy.values()]
    for opponent in data["coach"].get("pool", ()):
        pieces = iter(opponent["weights"].split(sizes))
        opponent["weights"] = [
            _uncapped({name: next(pieces).view(tensor.shape) for name, tensor in policy.items()})
            for policy in policies
        ]
    return data


def _without_caps(data: dict[str, Any]) -> dict[str, Any]:
    for state in data["algorithms"]:
        state["policy"], state["private"] = _uncapped(state["policy"]), _uncapped(state.get("private", {}))
        has_unit = state["kind"] in WITH_REWARD_UNIT or "reward_unit.size" in state["policy"]
        if has_unit and data["tally"]["gradient_steps"]:
            # The unit stays for good, since SAC's temperature and the replay's priorities are in it too.
            state["policy"]["reward_unit.count"] = torch.tensor(math.inf)
    return data


def _uncapped(weights: Tensors) -> Tensors:
    return {name: tensor for name, tensor in weights.items() if not name.endswith(CAPS)}
