"""Isaac Lab's tasks, in its versions 2 and 3: `--env isaaclab:Isaac-Ant`.

It was written against the source of 2.3.2 and 3.0.0, and has run only on stand-ins for them.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from axiomrl.envs.making.families import SimulatorFamily
from axiomrl.errors import SettingsError
from axiomrl_ext.lab_env import LabEnv, override

AGENT = "rsl_rl_cfg_entry_point"
FIXED = {"scene.num_envs": "use --num-envs", "seed": "use --seed", "sim.device": "use --device"}
# Never closed: closing Isaac Sim's app ends the process, which may still have to write the run's summary.
_launched = ExitStack()


class IsaacLab(SimulatorFamily):
    """`--env-kwargs` override numbers and flags in the task's config, such as `episode_length_s`."""

    preset, extra, modules = "isaaclab", "isaaclab", ("isaaclab",)
    installation = "Install Isaac Lab as its manual says, and then AxiomRL into the same environment."

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        import torch

        if _holds_text(self.kwargs):
            raise SettingsError(
                "--env-kwargs cannot give Isaac Lab text, which it may run as code; "
                f"call {__name__}.make_task from a file of your own"
            )
        device = self.device or ("cuda:0" if torch.cuda.is_available() else "cpu")
        return make_task(self.name, count, device, seed, self.kwargs)


def make_task(
    task: str,
    num_envs: int,
    device: str,
    seed: int | None = None,
    changes: Mapping[str, Any] | None = None,
    package: str = "isaaclab_tasks",
) -> VectorEnv:
    """Starts Isaac Lab with no window, and makes a task.

    Args:
        task: Its Gymnasium id.
        num_envs: How many envs the scene holds.
        device: Where it is simulated.
        seed: For what is drawn as the scene is built.
        changes: Values for the task's config, by dotted names.
        package: The module that registers the task. Isaac Lab 2 can import it only once its app has started.
    """
    launch_simulation = getattr(import_module("isaaclab.app"), "launch_simulation", None)
    if not launch_simulation:
        _start_version_2(device)
    import_module(package)
    known = [name for name, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs]
    IsaacLab.check_task(task, known)
    has_agent = AGENT in gym.spec(task).kwargs
    cfg, agent = (_configs_in_version_3 if launch_simulation else _configs_in_version_2)(task, has_agent)
    if hasattr(cfg, "possible_agents"):
        raise SettingsError(f"{task} has many agents, and the isaaclab family takes tasks of one")
    override(cfg, changes or {}, FIXED)
    cfg.scene.num_envs, cfg.sim.device, cfg.seed = num_envs, device, seed
    if launch_simulation:
        with _without_arguments():
            _launched.enter_context(launch_simulation(cfg, {"headless": True, "device": device}))
    env: Any = gym.make(task, cfg=cfg).unwrapped
    return LabEnv(env, env.single_observation_space, env.single_action_space, agent)


@cache
def _start_version_2(device: str) -> Any:
    """The cache keeps the app alive, and starts only one."""
    from isaaclab.app import AppLauncher

    with _without_arguments():
        return AppLauncher(headless=True, device=device)


def _configs_in_version_2(task: str, has_agent: bool) -> tuple[Any, Any]:
    from isaaclab_tasks.utils import load_cfg_from_registry

    try:
        agent = load_cfg_from_registry(task, AGENT) if has_agent else None
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"{task} says in its config for rsl_rl what the actor may see, and reading that needs "
            f"{error.name}. Install Isaac Lab with its rsl_rl extra."
        ) from None
    return load_cfg_from_registry(task, "env_cfg_entry_point"), agent


def _configs_in_version_3(task: str, has_agent: bool) -> tuple[Any, Any]:
    from isaaclab_tasks.utils import resolve_task_config

    # With no `overrides` it would parse our command line.
    cfg, agent = resolve_task_config(task, AGENT if has_agent else None, overrides=())
    cfg.compute_final_obs = True
    return cfg, agent


@contextmanager
def _without_arguments() -> Iterator[None]:
    """Isaac Sim takes the command line for its own."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = arguments


def _holds_text(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_text, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str)
