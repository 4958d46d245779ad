"""When a vector env starts an episode after another, and where it then puts the final observation."""

import logging
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

MODES = {
    "next-step": AutoresetMode.NEXT_STEP,
    "same-step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}
NAMES = {mode: name for name, mode in MODES.items()}


def declared_mode(env: Any) -> AutoresetMode | None:
    # The attribute comes first: `metadata` is often shared between instances.
    declared = getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)
    declared = declared or getattr(env, "metadata", {}).get("autoreset_mode")
    return AutoresetMode(declared) if declared else None


def autoreset_mode(env: Any, stated: str, name: str) -> AutoresetMode:
    """The declared mode, or else the one `stated` by --autoreset, or else a guess, with a notice."""
    declared, mode = declared_mode(env), MODES.get(stated)
    if declared and mode and declared is not mode:
        raise SettingsError(f"--autoreset is {stated}, but {name} declares {NAMES[declared]}; leave it out")
    if known := declared or mode:
        return known
    inner = getattr(env, "unwrapped", env)
    is_like_isaac_lab = isinstance(inner, gym.Env) and hasattr(inner, "episode_length_buf")
    how = "in the same step, as Isaac Lab's envs do" if is_like_isaac_lab else "on the next step"
    log.warning(
        '%s declares no metadata["autoreset_mode"], so it is taken to reset %s; --autoreset states the mode.',
        name, how,
    )  # fmt: skip
    return AutoresetMode.SAME_STEP if is_like_isaac_lab else AutoresetMode.NEXT_STEP


def final_observations(info: Mapping[str, Any]) -> Any:
    """The final observations of a same-step env, under Gymnasium's name or its older one, or else None."""
    return info.get("final_obs", info.get("final_observation"))
