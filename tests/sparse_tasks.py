"""Tasks whose goal random play all but never finds."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Maze(gym.Env):
    """A path that winds through three halls. Each step costs 0.01, and its far end pays 1.

    The shortest way has 38 steps, and so a return of 0.62. Both are multiplied by `unit`.
    """

    observation_space, action_space = spaces.Box(0, 12, (2,)), spaces.Discrete(4)
    MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))

    def __init__(self, unit=1):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        self.x = self.y = self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        x, y = self.x + self.MOVES[action][0], self.y + self.MOVES[action][1]
        is_wall = (y == 2 and x < 10) or (y == 6 and x > 0)
        if 0 <= x <= 10 and 0 <= y <= 8 and not is_wall:
            self.x, self.y = x, y
        self.steps += 1
        arrived = (self.x, self.y) == (10, 8)
        reward, info = self.unit * (arrived - 0.01), {"is_success": arrived}
        return np.float32([self.x, self.y]), reward, arrived, self.steps >= 200, info


class Decoy(gym.Env):
    """A chain of 20 cells (Osband et al. 2016). The first pays 0.001 a step, and the last 1.

    Which action leads on differs from cell to cell. An episode has 29 steps, so the best return is 11.
    """

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(2)
    ONWARD = (0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 1, 1, 0, 0, 1, 0, 1, 0)

    def reset(self, *, seed=None, options=None):
        self.cell = self.steps = 0
        return 0, {}

    def step(self, action):
        self.cell = min(self.cell + 1, 19) if action == self.ONWARD[self.cell] else max(self.cell - 1, 0)
        self.steps += 1
        arrived = self.cell == 19
        return self.cell, arrived + 0.001 * (self.cell == 0), False, self.steps >= 29, {"is_success": arrived}
