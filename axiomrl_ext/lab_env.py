"""What Isaac Lab and mjlab share: a task is a tree of configs, and its env follows rsl_rl's conventions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from axiomrl.errors import SettingsError, nearest


def override(cfg: Any, changes: Mapping[str, Any], fixed: Mapping[str, str], prefix: str = "") -> None:
    """Sets fields of a task's config, by dotted names or nested mappings.

    `fixed` has the dotted names that may not be set, each with the reason.
    """
    for key, value in changes.items():
        fields = cfg if isinstance(cfg, dict) else getattr(cfg, "__dict__", {})
        # A key may itself hold dots, as the patterns that name joints do.
        name, _, below = (key, "", "") if key in fields else key.partition(".")
        path = prefix + name
        if name not in fields:
            hint = nearest(name, list(fields)) or f"; there it has {', '.join(fields) or 'nothing'}"
            raise SettingsError(f"--env-kwargs: the task's config has no {path}{hint}")
        if path in fixed or callable(fields[name]):
            raise SettingsError(f"--env-kwargs cannot set {path}: {fixed.get(path, 'it is code')}")
        if below or isinstance(value, Mapping):
            override(fields[name], {below: value} if below else value, fixed, f"{path}.")
        else:
            fields[name] = tuple(value) if type(value) is list and type(fields[name]) is tuple else value


class LabEnv(VectorEnv):
    """A task as its own rsl_rl script sees it. `agent` is its config for that script, if it has one."""

    def __init__(self, env: Any, observations: spaces.Dict, actions: spaces.Space, agent: Any) -> None:
        self.env, self.num_envs = env, env.num_envs
        self.metadata = env.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = observations, actions
        self._clip = getattr(agent, "clip_actions", None)
        # As bounds, the clip reaches exports too. But bounds above 1 would scale the policy's noise up.
        if self._clip is not None and self._clip <= 1:
            self.single_action_space = spaces.Box(-self._clip, self._clip, actions.shape, np.float32)
        self.critic_groups = [group for group in observations if group not in _actor_groups(agent)]
        self._may_stagger = getattr(agent, "init_at_random_ep_len", True)
        self.max_episode_length = env.max_episode_length
        self._terrain: Any = getattr(getattr(env, "scene", None), "terrain", None)
        self._keeps_levels = False  # through the next reset

    @property
    def episode_length_buf(self) -> Any:
        """The age of each episode, through which a run staggers them. Absent where the task forbids that."""
        if not self._may_stagger:
            raise AttributeError("episode_length_buf")
        return self.env.episode_length_buf

    def state_dict(self) -> dict[str, Any]:
        """The level of each env in a terrain curriculum."""
        levels = getattr(self._terrain, "terrain_levels", None)
        return {} if levels is None else {"terrain_levels": levels}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state and self.state_dict():
            terrain = self._terrain
            terrain.terrain_levels[:] = state["terrain_levels"].clamp(max=len(terrain.terrain_origins) - 1)
            terrain.env_origins[:] = terrain.terrain_origins[terrain.terrain_levels, terrain.terrain_types]
            self._keeps_levels = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._keeps_levels:  # the curriculum would take the way to a robot's new origin for a walk
            self._terrain.update_env_origins = lambda *_, **__: None
        observation, info = self.env.reset(seed=seed)
        if self._keeps_levels:
            del self._terrain.update_env_origins
            self._keeps_levels = False
        self.env.episode_length_buf.zero_()  # some tasks draw ages here, which would cut evaluations short
        return observation, info

    def step(self, actions: Any) -> Any:
        """Steps every env. The task starts again those that ended."""
        if self._clip is not None:
            actions = actions.clamp(-self._clip, self._clip)
        if isinstance(self.single_action_space, spaces.Discrete):
            actions = actions[:, None]
        observation, reward, terminated, truncated, info = self.env.step(actions)
        if self.env.cfg.is_finite_horizon:
            terminated = terminated | truncated
        return observation, reward, terminated, truncated, info

    def close_extras(self, **_: Any) -> None:
        self.env.close()


def _actor_groups(agent: Any) -> list[str]:
    """rsl_rl's `obs_groups` lists them under `actor`, or before its version 4 under `policy`."""
    declared = getattr(agent, "obs_groups", None)
    declared = declared if isinstance(declared, Mapping) else {}
    return list(declared.get("actor") or declared.get("policy") or ["policy"])
