"""pgx's MinAtar games, in JAX: `--env pgx:minatar-breakout`."""

from typing import Any

from gymnasium import spaces
from gymnasium.vector import VectorEnv

from axiomrl.envs.making.families import SimulatorFamily

MAX_STEPS = 10_000  # the games have no limit of their own, and a good player may never lose


class Pgx(SimulatorFamily):
    """`--env-kwargs` are `max_steps` and those of the game, such as `sticky_action_prob`."""

    preset, extra, modules = "minatar", "pgx", ("pgx", "jax")

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        import pgx

        from axiomrl_ext.jax_env import JaxVectorEnv

        self.check_task(self.name, [name for name in pgx.available_envs() if name.startswith("minatar-")])
        options = dict(self.kwargs)
        limit = options.pop("max_steps", MAX_STEPS)
        game = type(pgx.make(self.name))(**options)

        class MinAtar(JaxVectorEnv):
            def start(self, key: Any) -> Any:
                return game.init(key)

            def advance(self, state: Any, action: Any, key: Any) -> Any:
                state = game.step(state, action, key)
                return state, state.rewards[0], state.terminated

            def observe(self, state: Any) -> Any:
                return state.observation

        return MinAtar(count, self.device or "cpu", spaces.Discrete(game.num_actions), limit)
