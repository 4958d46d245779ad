"""Envs for runs with several tasks, whose right answers are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv


class Lever(gym.Env):
    """Each of `length` steps pays `prize` for pulling the `right` lever. Nothing shows which that is."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, right=0, prize=1.0, length=4, box=False, shape=(1,), is_finite_horizon=False):
        self.right, self.prize, self.length, self.is_finite_horizon = right, prize, length, is_finite_horizon
        self.observation_space = spaces.Box(0, 1, tuple(shape))
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observation_space.low, {}

    def step(self, action):
        self.age += 1
        ended = self.age == self.length
        info = {"right": self.right}
        return self.observation_space.low + self.age / self.length, self.pay(action), ended, False, info

    def pay(self, action):
        pulled = action if isinstance(self.action_space, spaces.Discrete) else (action[0] + 1) / 2
        return self.prize * float(1 - abs(pulled - self.right))

    def render(self):
        return np.full((16, 16, 3), 255 * self.right, np.uint8)


class Pictured(gym.ObservationWrapper):
    """The right lever changes at each step. A picture shows whether it is the task's own, or the other."""

    def __init__(self, right, prize):
        super().__init__(Lever(right, prize))
        self.observation_space, self.first = spaces.Box(0, 255, (8, 8), np.uint8), right

    def observation(self, observation):
        self.env.right = self.first ^ self.env.age % 2
        return np.full((8, 8), 255 * (self.env.age % 2), np.uint8)


class Wage(Lever):
    """Pays its prize whatever is done."""

    def pay(self, action):
        return self.prize


class Shift(Wage):
    """Ends by its time limit."""

    def step(self, action):
        observation, reward, ended, _, info = super().step(action)
        return observation, reward, False, ended, info


class Veteran(Wage):
    """Remembers the prize that it was first built with, and counts its episodes."""

    def __init__(self, prize):
        super().__init__(prize=prize)
        self.record = {"first_prize": prize, "episodes": 0}

    def step(self, action):
        *result, _ = super().step(action)
        self.record["episodes"] += result[2]
        return *result, dict(self.record)

    def state_dict(self):
        return self.record

    def load_state_dict(self, state):
        self.record = state


class Named(gym.Wrapper):
    """Takes the names in turn, one for each episode, and shows it in the way that `where` says."""

    def __init__(self, names, where):
        super().__init__(Wage())
        self.names, self.where, self.episodes = names, where, 0
        if where == "attribute":
            self.task_name = names[0]

    def reset(self, **options):
        self.name = self.names[self.episodes % len(self.names)]
        self.episodes += 1
        self.env.prize, self.env.length = JOBS[self.name]
        if self.where == "attribute":
            self.task_name = self.name
        return self.env.reset(**options)[0], {"task": self.name} if self.where == "reset" else {}

    def step(self, action):
        number = list(JOBS).index(self.name)
        info = {"step": {"task_name": self.name}, "id": {"task_id": number}}.get(self.where, {})
        return *self.env.step(action)[:4], info


JOBS = {"short": (1.0, 2), "long": (10.0, 7), "rich": (1000.0, 3)}  # the prize and the length


def three_jobs(where="step", mode="SameStep", take_turns=False):
    """A vector env of three, from a function that takes no size."""
    names = list(JOBS)
    own = [(names * 2)[first : first + 3] if take_turns else [names[first]] for first in range(3)]
    makers = [lambda names=names: Named(names, where) for names in own]
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode(mode))


def always_three(num_envs):
    return three_jobs()


def variant(base, scale=1.0, mirrored=False):
    """A Gymnasium env with `scale` times its rewards. If `mirrored`, each action does the opposite."""
    env = gym.wrappers.TransformReward(
        gym.make(base, disable_env_checker=True), lambda reward: scale * reward
    )
    if not mirrored:
        return env
    highest = env.action_space.n - 1 if isinstance(env.action_space, spaces.Discrete) else 0
    return gym.wrappers.TransformAction(env, lambda action: highest - action, None)


class Numbered(Wage):
    """Each episode is one step, of a task of its own. Every episode but an env's first pays 1."""

    def __init__(self):
        super().__init__(length=1)
        self.episodes = 0

    def step(self, action):
        self.prize, self.episodes = float(self.episodes > 0), self.episodes + 1
        return *super().step(action)[:4], {"task": f"level-{self.episodes}"}


def one_numbered():
    return SyncVectorEnv([Numbered], autoreset_mode=AutoresetMode.SAME_STEP)
