"""Many copies of an env that is pure JAX functions, as a vector env that resets in the same step."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class JaxVectorEnv(VectorEnv, ABC):
    """A subclass gives the functions of one env. They are compiled, with the resets, into one step."""

    # Steps for which an env's next first state is kept. Above 1 where drawing one costs as much as a step.
    steps_per_draw = 1

    def __init__(self, count: int, device: str, actions: spaces.Space, max_episode_length: int) -> None:
        self.num_envs, self.max_episode_length = count, max_episode_length
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        kind, _, index = device.partition(":")
        has_gpu = kind == "cuda" and jax.default_backend() == "gpu"
        self._device = jax.devices("gpu")[int(index or 0)] if has_gpu else jax.devices("cpu")[0]
        observed = jax.eval_shape(lambda key: self.observe(self.start(key)), jax.random.PRNGKey(0))
        low, high = (0, 1) if observed.dtype == bool else (-jnp.inf, jnp.inf)
        self.single_observation_space = spaces.Box(low, high, observed.shape, observed.dtype)
        self.single_action_space = actions
        self._draw, self._step = jax.jit(self._first_states), jax.jit(self._step_all)

    @abstractmethod
    def start(self, key: jax.Array) -> Any:
        """A first state."""

    @abstractmethod
    def advance(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        """The next state, the reward, and whether the episode terminated."""

    @abstractmethod
    def observe(self, state: Any) -> jax.Array:
        """What the agent sees of a state."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._key, self._states = self._draw(jax.device_put(jax.random.PRNGKey(seed or 0), self._device))
        # Each episode's steps so far, under Isaac Lab's name, by which a run staggers them.
        self.episode_length_buf = jnp.zeros(self.num_envs, jnp.int32, device=self._device)
        self._steps = 0
        return jax.vmap(self.observe)(self._states), {}

    def step(self, actions: Any) -> Any:
        """Steps every env, and starts again those that ended."""
        if self._steps % self.steps_per_draw == 0:
            self._key, self._firsts = self._draw(self._key)
        self._steps += 1
        self._key, self._states, self.episode_length_buf, result = self._step(
            self._key, self._states, self.episode_length_buf, self._firsts, actions
        )
        return result

    def _first_states(self, key: jax.Array) -> tuple[jax.Array, Any]:
        keys = jax.random.split(key, self.num_envs + 1)
        # A weak type would turn strong in the first step, which would then be compiled a second time.
        return keys[0], jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), jax.vmap(self.start)(keys[1:]))

    def _step_all(self, key: jax.Array, states: Any, ages: jax.Array, firsts: Any, actions: jax.Array) -> Any:
        keys = jax.random.split(key, self.num_envs + 1)
        finals, rewards, terminated = jax.vmap(self.advance)(states, actions, keys[1:])
        truncated = ages + 1 >= self.max_episode_length
        ended = terminated | truncated

        def restarted(first: jax.Array, final: jax.Array) -> jax.Array:
            return jnp.where(ended.reshape(-1, *[1] * (final.ndim - 1)), first, final)

        states, observe = jax.tree.map(restarted, firsts, finals), jax.vmap(self.observe)
        result = observe(states), rewards, terminated, truncated, {"final_obs": observe(finals)}
        return keys[0], states, jnp.where(ended, 0, ages + 1), result
