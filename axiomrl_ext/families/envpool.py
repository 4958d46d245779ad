"""EnvPool's C++ envs, as `envpool:Id`: `--env envpool:HalfCheetah-v4` or `--env envpool:Pong-v5`."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from axiomrl.envs.making.families import EnvFamily, is_registered_from
from axiomrl.errors import SettingsError, nearest
from axiomrl_ext.families import mujoco

SMALLEST = np.finfo(np.float64).tiny
BOOKKEEPING = ("env_id", "players", "elapsed_step")
PRESETS = {f"envpool.{name}": name for name in ("atari", "box2d", "minigrid", "mujoco", "vizdoom")}


class EnvPool(EnvFamily):
    """`--env envpool:ID`, with the preset of that id's own family."""

    extra, modules = "envpool", ("envpool",)
    steps_tensors = False

    def __init__(self, env: str, kwargs: dict[str, Any]) -> None:
        super().__init__(env, kwargs)
        if self.matches() and is_registered_from(self.name, mujoco.PACKAGE):
            self.preset = "mujoco"
        elif self.matches() and self.name.startswith("Acrobot-"):
            self.preset = "acrobot"
        elif self.matches() and find_spec("envpool"):
            import envpool

            task = envpool.registration.registry.envpools.get(self.name, {}).get("gymnasium", ("",))
            self.preset = next(
                (own for package, own in PRESETS.items() if task[0].startswith(package)), self.preset
            )

    def matches(self) -> bool:
        return self.module == "envpool"

    def can_loop(self) -> bool:
        return False

    def can_vectorize(self) -> bool:
        return True

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        import envpool

        if self.name not in (known := envpool.list_all_envs()):
            raise SettingsError(f"EnvPool has no env {self.name!r}{nearest(self.name, known)}")
        if (players := envpool.make_spec(self.name).config.max_num_players) > 1:
            raise SettingsError(
                f"EnvPool's {self.name} has {players} players, and this family takes games of one"
            )
        options = {"num_threads": min(threads, count), "seed": seed} | self.kwargs
        return Pool(envpool.make_gymnasium(self.name, num_envs=count, **options), count)


class Pool(VectorEnv):
    """A pool as a plain vector env. Its seed was fixed when it was made."""

    def __init__(self, pool: Any, count: int) -> None:
        self._pool, self.num_envs = pool, count
        self.single_observation_space, self.single_action_space = pool.observation_space, pool.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        # ViZDoom's Box starts just above 0 by mistake, and a button is held by anything but 0.
        self._has_buttons = bool(np.all(getattr(pool.action_space, "low", 0) == SMALLEST))

    def reset(self, **_: Any) -> Any:
        return self._pool.reset()

    def step(self, actions: Any) -> Any:
        if self._has_buttons:
            actions = np.where(actions > SMALLEST, actions, 0)
        *results, info = self._pool.step(actions)
        return *results, {key: value for key, value in info.items() if key not in BOOKKEEPING}

    def close_extras(self, **_: Any) -> None:
        self._pool.close()
