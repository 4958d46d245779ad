"""MuJoCo Playground's DM Control tasks, in JAX: `--env playground:CartpoleSwingup`."""

from typing import Any

from gymnasium import spaces
from gymnasium.vector import VectorEnv

from axiomrl.envs.making.families import SimulatorFamily
from axiomrl.errors import SettingsError


class Playground(SimulatorFamily):
    """`--env-kwargs` override the task's config, such as its `episode_length`."""

    preset, extra, modules = "dm-control", "playground", ("mujoco_playground", "jax")

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        from mujoco_playground import dm_control_suite

        from axiomrl_ext.jax_env import JaxVectorEnv

        self.check_task(self.name, list(dm_control_suite.ALL_ENVS))
        config = dm_control_suite.get_default_config(self.name)
        # Warp's states are not batched leaf by leaf, and a repeat is done by a wrapper that is not used here.
        fixed = {"impl": "jax", "action_repeat": 1, "vision": False}
        for name, value in self.kwargs.items():
            if name.partition(".")[0] not in config or value != fixed.get(name, value):
                known = ", ".join(sorted(set(config) - set(fixed)))
                raise SettingsError(
                    f"--env-kwargs cannot set {name} to {value!r} here; {self.name} takes {known}"
                )
        task = dm_control_suite.load(self.name, config, self.kwargs | {"impl": "jax"})

        class Task(JaxVectorEnv):
            steps_per_draw = 100

            def start(self, key: Any) -> Any:
                return task.reset(key)

            def advance(self, state: Any, action: Any, key: Any) -> Any:
                state = task.step(state, action)
                return state, state.reward, state.done > 0

            def observe(self, state: Any) -> Any:
                return state.obs

        limit = self.kwargs.get("episode_length", config.episode_length)
        return Task(count, self.device or "cpu", spaces.Box(-1, 1, (task.action_size,)), limit)
