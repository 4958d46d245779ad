"""VMAS's scenarios for many agents, in torch: `--env vmas:balance`."""

from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from axiomrl.envs.making.families import SimulatorFamily
from axiomrl_ext.families import as_gymnasium

MAX_STEPS = 200  # most scenarios have no limit of their own


class Vmas(SimulatorFamily):
    """`--env-kwargs` are those of `vmas.make_env`, such as `n_agents` or `max_steps`."""

    preset, extra, modules = "vmas", "vmas", ("vmas",)

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        import vmas

        self.check_task(self.name, [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios])
        usual = {"max_steps": MAX_STEPS, "device": self.device or "cpu", "clamp_actions": True}
        fixed = {"num_envs": count, "seed": seed, "dict_spaces": True, "terminated_truncated": True}
        return Scenario(vmas.make_env(self.name, **usual | self.kwargs | fixed))


class Scenario(VectorEnv):
    """Resets in the same step. VMAS resets one env at a time, so the host must wait to learn which ended."""

    def __init__(self, world: Any) -> None:
        self._world, self.num_envs = world, world.num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.batched_agents = [agent.name for agent in world.agents]
        self.single_observation_space = as_gymnasium(world.observation_space)
        self.single_action_space = as_gymnasium(world.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._world.reset(seed=seed), {}

    def step(self, actions: Any) -> Any:
        """Steps every env, and starts again those that ended."""
        world = self._world
        observations, rewards, terminated, truncated, infos = world.step(actions)
        info = infos | {"final_obs": observations}
        ended = (terminated | truncated).nonzero().flatten().tolist()
        if len(ended) == self.num_envs:
            observations = world.reset()
        elif ended:
            for index in ended:
                world.reset_at(index, return_observations=False)
            (observations,) = world.get_from_scenario(True, False, False, False)
        return observations, rewards, terminated, truncated, info
