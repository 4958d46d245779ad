"""Compares an algorithm's state before and after a resume in which nothing was learned."""

import torch

from axiomrl.models.value_scales import ReturnNormalizer, ScaleChange

STATISTICS = ("normalizer", "returns", "reward_unit", "exploration")
LAST_LAYERS = ("value_head.", "dueling.", "weights.1", "biases.1")  # of critics with one hidden layer


def assert_weights_are_kept(old, new):
    """A critic's last layer moves with its scale, so it is compared in the env's units.

    An on-policy critic's also drifts with that scale, so the scale must have been held still.
    """
    is_distributional = "atoms" in " ".join(new["policy"])
    for part in old.keys() & {"policy", "private"}:
        for key in (key for key in old[part] if not any(word in key for word in STATISTICS)):
            is_scaled = any(layer in key for layer in LAST_LAYERS) and not is_distributional
            then, now = (
                _in_env_units(state, part, key) if is_scaled else state[part][key] for state in (old, new)
            )
            torch.testing.assert_close(now, then, rtol=1e-4, atol=1e-5 * max(1, then.abs().max().item()))


def _in_env_units(state, part, key):
    policy = state["policy"]
    scale = policy.get("returns.std", 1) * policy.get("reward_unit.size", 1)
    return state[part][key] * scale + (policy.get("returns.mean", 0) if key.endswith("bias") else 0)


def hold_returns_still(monkeypatch):
    monkeypatch.setattr(ReturnNormalizer, "rescale", lambda *_: ScaleChange(torch.ones(()), torch.zeros(())))
