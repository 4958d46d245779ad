"""ManiSkill 3's tasks: `--env mani_skill:PickCube-v1`.

It was written against the source of 3.0.1, and has run only on a stand-in for that.
"""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from axiomrl.envs.making.families import EnvFamily, SimulatorFamily
from axiomrl.errors import SettingsError


class ManiSkill(SimulatorFamily):
    """`--env-kwargs` are those of `gym.make`, such as `obs_mode`, `control_mode` or `max_episode_steps`."""

    preset, extra, modules = "mani-skill", "mani_skill", ("mani_skill",)
    installation = "Run: pip install mani_skill"

    def draw(self) -> None:
        EnvFamily.draw(self)

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        from mani_skill.utils.registration import REGISTERED_ENVS
        from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

        self.check_task(self.name, list(REGISTERED_ENVS))
        backends = {} if "sim_backend" in self.kwargs else self._backends(count)
        options: dict[str, Any] = backends | self.kwargs | {"num_envs": count}
        env = gym.make(self.name, **options)
        task: Any = env.unwrapped
        # Every step pays, so an agent would avoid a success that ended its episode. Where a task can only
        # fail, that ends it, unless its scenes are rebuilt at a reset, which all envs must do together.
        plays_on = "success" in task.get_info() or task.reconfiguration_freq != 0
        vector = ManiSkillVectorEnv(env, ignore_terminations=plays_on, record_metrics=True)
        vector.env = env  # where a callback's attributes look for the task
        return vector

    def _backends(self, count: int) -> dict[str, str]:
        """Left to itself, one env starts CPU PhysX: other physics, after which the GPU's cannot start."""
        import torch

        device = torch.device(self.device or "cpu")
        if device.type == "cuda" or torch.cuda.is_available():
            number = device.index or 0
            return {"sim_backend": f"physx_cuda:{number}", "render_backend": f"cuda:{number}"}
        if count > 1:
            raise SettingsError(f"ManiSkill steps {count} envs only on a CUDA device, and there is none")
        return {"sim_backend": "physx_cpu"}
