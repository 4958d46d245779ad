"""PettingZoo envs with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from tests.toy_envs import EitherActions

ANYTHING = spaces.Box(-np.inf, np.inf, (2,))


class Numbered:
    """Each agent sees a number of its own, and a count of what it has been shown."""

    metadata = {}

    def observation_space(self, agent):
        return ANYTHING

    def action_space(self, agent):
        return spaces.Discrete(2)

    def begin(self, seed):
        if seed is not None:
            numbers = np.random.default_rng(seed).integers(1, 2**23, len(self.possible_agents))
            self.numbers = dict(zip(self.possible_agents, numbers, strict=True))
            self.counts = dict.fromkeys(self.possible_agents, -1)

    def seen_by(self, agent):
        return np.array([self.numbers[agent], self.counts[agent]], np.float32)


class Relay(Numbered, ParallelEnv):
    """In six steps, `early` dies after two and `late` joins after three. Pays count + action / 2."""

    possible_agents = ["whole", "early", "late"]

    def __init__(self, fail_at=None):
        self.fail_at = fail_at

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents, self.age = ["whole", "early"], 0
        return self._observe(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.age += 1
        rewards = {agent: self.counts[agent] + action / 2 for agent, action in actions.items()}
        if self.counts["whole"] == self.fail_at:
            rewards["whole"] = np.nan
        shown = self.agents + ["late"] * (self.age == 3)
        terminated = {agent: agent == "early" and self.age == 2 for agent in shown}
        truncated = dict.fromkeys(shown, self.age == 6)
        self.agents = [agent for agent in shown if not (terminated[agent] or truncated[agent])]
        return (
            self._observe(shown),
            rewards,
            terminated,
            truncated,
            {agent: {"age": self.age} for agent in shown},
        )

    def _observe(self, agents):
        for agent in agents:
            self.counts[agent] += 1
        return {agent: self.seen_by(agent) for agent in agents}


class Turns(Numbered, AECEnv):
    """Turns are uneven. A move is paid as in Relay, but only during the next turn, whoever's that is."""

    possible_agents = ["a", "b"]
    ORDER = "abbabbb"

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents, self.turn, self.owed = ["a", "b"], 0, {}
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos, self.agent_selection = {"a": {}, "b": {}}, "a"
        self.counts["a"] += 1

    def observe(self, agent):
        return self.seen_by(agent)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent], self.turn = 0, self.turn + 1
        self.rewards, self.owed = dict.fromkeys("ab", 0) | self.owed, {agent: self.counts[agent] + action / 2}
        following = self.ORDER[self.turn : self.turn + 1]
        if following in (agent, ""):
            self.rewards[agent] += self.owed.pop(agent)
        self._accumulate_rewards()
        for each in following or "ab":
            self.counts[each] += 1
            self.terminations[each], self.agent_selection = not following, each


class OneRound(ParallelEnv):
    """Episodes of one step."""

    metadata = {}

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.chance = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.secret = int(self.chance.integers(2))
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        agents, self.agents = self.agents, []
        observations = {agent: self.observe(agent) for agent in agents}
        return observations, self.pay(actions), dict.fromkeys(agents, True), dict.fromkeys(agents, False), {}


class Duel(OneRound):
    """The higher number wins."""

    possible_agents = ["player_0", "player_1"]

    def pay(self, actions):
        lead = np.sign(actions["player_0"] - actions["player_1"])
        return {"player_0": lead, "player_1": -lead}


class Opposites(OneRound):
    """Two agents see the same, and are paid for different actions."""

    possible_agents = ["left_0", "right_0"]

    def pay(self, actions):
        return {"left_0": float(actions["left_0"] == 0), "right_0": float(actions["right_0"] == 2)}


class Unlike(OneRound):
    """The seer must name a secret that it sees, among the options of a mask. The driver must steer to 1."""

    possible_agents = ["seer", "driver"]

    def observation_space(self, agent):
        seer = spaces.Dict({"secret": spaces.Discrete(2, start=5), "action_mask": spaces.MultiBinary(3)})
        return seer if agent == "seer" else super().observation_space(agent)

    def action_space(self, agent):
        return spaces.Discrete(3) if agent == "seer" else spaces.Box(-1, 1, (2,))

    def observe(self, agent):
        seen = {"secret": 5 + self.secret, "action_mask": np.array([1, 1, 0], np.int8)}
        return seen if agent == "seer" else super().observe(agent)

    def pay(self, actions):
        assert actions["seer"] != 2
        return {"seer": float(actions["seer"] == self.secret), "driver": float(actions["driver"].mean())}


class Gossip(OneRound):
    """Both are paid a secret, which only the second sees."""

    possible_agents = ["player_0", "player_1"]

    def observe(self, agent):
        return np.array([self.secret if agent == "player_1" else -1], np.float32)

    def pay(self, actions):
        return dict.fromkeys(actions, self.secret)


class Secret(Gossip):
    """Only state() shows it."""

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def state(self):
        return np.array([self.secret], np.float32)


class EitherTuple(gym.Env):
    """The same team as EitherTeam, with tuples and a list of rewards."""

    def __init__(self, **kwargs):
        self.envs = [EitherActions(**kwargs) for _ in range(2)]
        self.observation_space = spaces.Tuple([env.observation_space for env in self.envs])
        self.action_space = spaces.Tuple([env.action_space for env in self.envs])

    def reset(self, *, seed=None, options=None):
        return tuple(env.reset(seed=seed)[0] for env in self.envs), self._info()

    def step(self, action):
        results = [env.step(own) for env, own in zip(self.envs, action, strict=True)]
        observations, rewards, terminated, *_ = zip(*results, strict=True)
        return observations, list(rewards), terminated[0], False, self._info()

    def _info(self):
        return {key: [mask, mask] for key, mask in self.envs[0].info.items()}


class EitherTeam(ParallelEnv):
    """Two agents, each in an EitherActions of its own."""

    metadata, possible_agents = {}, ["left", "right"]

    def __init__(self, **kwargs):
        self.envs = {agent: EitherActions(**kwargs) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.envs)
        return self._by_agent([env.reset(seed=seed) for env in self.envs.values()])

    def step(self, actions):
        results = self._by_agent([env.step(actions[agent]) for agent, env in self.envs.items()])
        self.agents = [agent for agent in self.agents if not results[2][agent]]
        return results

    def _by_agent(self, results):
        return tuple(dict(zip(self.envs, each, strict=True)) for each in zip(*results, strict=True))
