"""Small tasks from the algorithms' papers, whose answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class BitFlip(gym.Env):
    """Andrychowicz et al. 2017: match a goal by flipping bits. Each step costs 1 until then."""

    def __init__(self, bits=15):
        self.action_space, self.bits = spaces.Discrete(bits), bits
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(bits), desired_goal=spaces.MultiBinary(bits)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.steps = (
            self.np_random.integers(2, size=(2, self.bits), dtype=np.int8),
            0,
        )
        return self._seen(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        success = bool(self.compute_terminated(self.state, self.goal, {}))
        return self._seen(), success - 1.0, success, self.steps >= self.bits, {"is_success": success}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)

    def _seen(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}


class TwoStep(ParallelEnv):
    """Rashid et al. 2018: the first agent picks a game that pays 7, or one that pays 8 if both play 1."""

    metadata, possible_agents = {}, ["first", "second"]
    PAY = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]], float)

    def observation_space(self, agent):
        return spaces.MultiDiscrete([3, 2])

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.eye(3, dtype=np.float32)[self.game]

    def reset(self, seed=None, options=None):
        self.agents, self.game = list(self.possible_agents), 0
        return self._seen(), {}

    def step(self, actions):
        pay, over = self.PAY[self.game, actions["first"], actions["second"]], self.game > 0
        self.game, self.agents = self.game or 1 + actions["first"], [] if over else self.agents
        return self._seen(), *(dict.fromkeys(actions, each) for each in (pay, over, False)), {}

    def _seen(self):
        return {agent: np.array([self.game, at]) for at, agent in enumerate(self.possible_agents)}


class Draw(gym.Env):
    """A lottery: the second step pays -2, 0 or 4, with the `CHANCES`, whatever is done."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    CHANCES = (0.5, 0.3, 0.2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.has_begun = False
        return 0, {}

    def step(self, action):
        if not self.has_begun:
            self.has_begun = True
            return 1, 0.0, False, False, {}
        return 1, float(self.np_random.choice([-2, 0, 4], p=self.CHANCES)), True, False, {}


def cartpole_positions():
    """CartPole without its two velocities."""
    space = spaces.Box(-5, 5, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda seen: seen[::2], space)


def pendulum_positions():
    """Pendulum without its angular velocity."""
    space = spaces.Box(-1, 1, (2,))
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: seen[:2], space)
