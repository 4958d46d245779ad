"""How a vector env ends its episodes: its autoreset mode, its final observations and its time limit."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorActionWrapper, VectorObservationWrapper

from axiomrl.envs.making.attributes import layers_of
from axiomrl.errors import SettingsError

MODES = {
    "next-step": AutoresetMode.NEXT_STEP,
    "same-step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}
NAMES = {mode: name for name, mode in MODES.items()}
NO_FINAL_OBS = (
    'a same-step vector env must give info["final_obs"] when it truncates, unless its time limit is a true '
    "end (--finite-horizon)"
)
CHECKED_STEPS = 2000  # for so many steps, a next-step env's flags are checked against that mode
NOT_NEXT_STEP = (
    "so it does not reset on the next step. Give its true mode, as in --autoreset same-step, or declare that "
    'in its metadata["autoreset_mode"].'
)
PAID_RESET = f"the env paid a reward in the step after an episode's end, {NOT_NEXT_STEP}"
KEEP_REWARDS = (VectorActionWrapper, VectorObservationWrapper, gym.wrappers.vector.RecordEpisodeStatistics)


def declared_mode(env: Any) -> AutoresetMode | None:
    # The attribute comes first: `metadata` is often shared between instances.
    declared = getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)
    declared = declared or getattr(env, "metadata", {}).get("autoreset_mode")
    return AutoresetMode(declared) if declared else None


def resets_must_pay_nothing(env: Any) -> bool:
    """Whether a reward in a step that resets would prove `--autoreset next-step` wrong.

    It proves nothing if the env declares its mode, or has a wrapper that may add to rewards.
    """
    wrappers = (outer for outer, inner in pairwise(layers_of(env)) if hasattr(inner, "single_action_space"))
    return not declared_mode(env) and all(isinstance(wrapper, KEEP_REWARDS) for wrapper in wrappers)


def autoreset_mode(env: Any, stated: str, name: str) -> AutoresetMode:
    """Returns the mode that the env declares, or else the mode `stated` by --autoreset.

    An env with neither is refused, since its steps alone cannot prove that it is a next-step env.
    """
    declared, mode = declared_mode(env), MODES.get(stated)
    if declared and mode and declared is not mode:
        raise SettingsError(f"--autoreset is {stated}, but {name} declares {NAMES[declared]}; leave it out")
    if known := declared or mode:
        return known
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, gym.Env) and hasattr(inner, "episode_length_buf"):  # Isaac Lab's interface
        return AutoresetMode.SAME_STEP
    raise SettingsError(
        f'{name} declares no metadata["autoreset_mode"]. Give --autoreset same-step if the step that ends an '
        "episode returns the next one's first observation, as in SB3 and Gymnasium 0.29. Give next-step if "
        "the step after it does, as in Gymnasium 1, or disabled if only reset() does."
    )


def has_finite_horizon(env: Any) -> bool:
    """Whether the env or its `cfg` says that its time limit is a true end, as an Isaac Lab task does."""
    holders = (holder for layer in layers_of(env) for holder in (layer, getattr(layer, "cfg", None)))
    return any(getattr(holder, "is_finite_horizon", False) is True for holder in holders)


def final_observations(info: Mapping[str, Any]) -> Any:
    """The final observations of a same-step env, under Gymnasium's name or its older one, or else None."""
    return info.get("final_obs", info.get("final_observation"))


def protect_final_observations(env: Any) -> None:
    """SyncVectorEnv does not copy a final observation, so an env that reuses its array would overwrite it."""
    if isinstance(inner := getattr(env, "unwrapped", None), SyncVectorEnv):
        inner.envs = [_CopiesFinalObservation(single) for single in inner.envs]


class _CopiesFinalObservation(gym.Wrapper[Any, Any, Any, Any]):
    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)  # the vector env may reach into its envs

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        return self.env.set_wrapper_attr(name, value, **options)  # this wrapper would claim every name

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return deepcopy(observation) if truncated else observation, reward, terminated, truncated, info
