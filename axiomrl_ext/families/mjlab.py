"""mjlab's tasks, on MuJoCo Warp: `--env mjlab:Mjlab-Velocity-Flat-Unitree-Go1`."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from axiomrl.envs.making.families import SimulatorFamily
from axiomrl.errors import SettingsError
from axiomrl_ext.families import as_gymnasium
from axiomrl_ext.lab_env import LabEnv, override

FIXED = {"scene.num_envs": "use --num-envs", "seed": "use --seed", "auto_reset": "training needs it"}


class Mjlab(SimulatorFamily):
    """`--env-kwargs` override the task's config, such as `episode_length_s` or `rewards.pose.weight`."""

    preset, extra, modules = "mjlab", "mjlab", ("mjlab",)
    _render_mode: str | None = None

    def __init__(self, env: str, kwargs: dict[str, Any]) -> None:
        super().__init__(env, kwargs)
        if self.name.startswith("Mjlab-Cartpole-"):
            self.preset = "mjlab-cartpole"

    def draw(self) -> None:
        self._render_mode = "rgb_array"

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        import warp
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks import registry

        warp.config.log_level = logging.WARNING  # or it prints a line for each kernel that it loads
        self.check_task(self.name, registry.list_tasks())
        cfg = registry.load_env_cfg(self.name)
        override(cfg, self.kwargs, FIXED)
        cfg.scene.num_envs, cfg.seed, cfg.auto_reset = count, seed, True
        for name, command in cfg.commands.items():
            if hasattr(command, "motion_file") and not Path(command.motion_file).is_file():
                raise SettingsError(
                    f"{self.name} needs a motion to track, but there is no file {command.motion_file!r}. "
                    f"""Name one with --env-kwargs '{{"commands.{name}.motion_file": "motion.npz"}}'"""
                )
        with redirect_stdout(sys.stderr):
            env = ManagerBasedRlEnv(cfg, self.device or "cpu", self._render_mode)
        observations, actions = map(as_gymnasium, (env.single_observation_space, env.single_action_space))
        return Task(env, observations, actions, registry.load_rl_cfg(self.name))


class Task(LabEnv):
    """Gives no final observations. mjlab can, with `auto_reset` off, but it then counts metrics twice."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        with redirect_stdout(sys.stderr):
            return super().reset(seed=seed)

    def step(self, actions: Any) -> Any:
        """Logs each termination as its share of the episodes that end. mjlab gives a count for the step."""
        observation, reward, terminated, truncated, info = super().step(actions)
        log = dict(info["log"])
        if counts := [name for name in log if name.startswith("Episode_Termination/")]:
            ended = (terminated | truncated).sum()
            log |= {name: log[name] / ended for name in counts}
        return observation, reward, terminated, truncated, info | {"log": log}

    def render(self) -> Any:
        """One picture, of the env that the task's viewer follows."""
        return (self.env.render(),)
