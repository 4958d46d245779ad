"""A user's vector env in JAX, which starts JAX as it is imported. A fork after that would deadlock."""

import os

import jax
import jax.numpy as jnp
from gymnasium import spaces

assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
CUES = jnp.eye(3)


class JaxQuiz:
    metadata = {"autoreset_mode": "SameStep"}
    single_observation_space, single_action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)

    def __init__(self, num_envs):
        self.ended = jnp.ones(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        self.key = jax.random.PRNGKey(seed)
        return self._ask(), {}

    def step(self, actions):
        assert isinstance(actions, jax.Array)
        reward = (actions == self.cues).astype(float)
        return self._ask(), reward, self.ended, ~self.ended, {"right": reward}

    def _ask(self):
        self.key, key = jax.random.split(self.key)
        self.cues = jax.random.randint(key, self.ended.shape, 0, 3)
        return CUES[self.cues]
