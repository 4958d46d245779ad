"""Gymnasium envs with a tuple of agents and a list of rewards."""

from contextlib import closing
from itertools import islice

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.adapters.tuples import TupleGame
from axiomrl.envs.checks.api import check
from axiomrl.envs.making.source import EnvSource
from axiomrl.errors import EnvError
from tests.running import train_serially
from tests.toy_games import EitherTuple


class Pair(gym.Env):
    """Has Tuple spaces, and pays 1 and 2 in the given form. The first agent may leave a step early."""

    observation_space = spaces.Tuple([spaces.Discrete(4)] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def __init__(self, form="list", leaves=False):
        self.pay = {"list": list, "array": np.array, "sum": sum, "three": lambda own: [*own, 0]}[form]
        self.leaves = leaves

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return (0, 0), {}

    def step(self, action):
        assert action in self.action_space
        self.age += 1
        rewards = (float(not self.leaves or self.age < 3), 2.0)
        ended = [self.age >= 2, self.age == 3] if self.leaves else self.age == 3
        return (self.age, self.age), self.pay(rewards), ended, False, {"food": [1, 3], "level": 5}


class WithJointActions(Pair):
    def get_valid_actions(self):
        return [(0, 0), (0, 1), (1, 1)]


class WithUnusedMasks(Pair):
    def get_valid_actions(self):
        return [(1, 0), (1, 1)]


@pytest.mark.parametrize(("form", "agents"), [("list", 2), ("array", 2), ("sum", 0)])
def test_the_reward_tells_many_agents_from_one_with_tuple_spaces(form, agents):
    source = EnvSource.probe(Config(env=Pair, env_kwargs={"form": form}))
    assert list(source.policy_map.agents) == ["agent_0", "agent_1"][:agents]
    with closing(source.random_steps()) as steps:
        assert list(next(steps)[0].reward) == ([1, 2] if agents else [3])


def test_mappo_trains_a_tuple_and_reports_the_means_of_its_agents():
    run = train_serially(env=WithJointActions, algo="mappo", total_steps=100)
    result = axiomrl.evaluate(run, 2)
    assert (result["mean_return"], result["info/food"], result["info/level"]) == ((3 + 6) / 2, 2, 5)
    assert axiomrl.load(run).act(1) in (0, 1)
    assert not check(Config(env=Pair), 10).faults


def test_an_agent_with_a_flag_of_its_own_leaves_while_the_other_plays_on():
    game = TupleGame(Pair(leaves=True))
    game.reset()
    shown = [game.step(actions) for actions in ({0: 1, 1: 1}, {0: 1, 1: 1}, {1: 0})]
    assert [[(step.agent, step.left) for step in steps] for steps in shown] == [
        [(0, False), (1, False)],
        [(0, True), (1, False)],
        [(1, True)],
    ]


def test_each_agent_obeys_its_own_entry_of_a_list_of_masks():
    source = EnvSource.probe(Config(env=EitherTuple, env_kwargs={"box": False, "masked": True}))
    assert source.policy_map.layouts[0].mask_source == "info"
    with closing(source.random_steps()) as steps:
        assert not any(outcome.faults for outcome, _ in islice(steps, 30))


def test_rewards_of_another_number_and_unused_masks_are_refused():
    game = TupleGame(Pair("three"))
    game.reset()
    with pytest.raises(EnvError, match="2 agents, so it must give a list of as many rewards"):
        game.step({0: 0, 1: 0})
    with pytest.raises(axiomrl.SettingsError, match="looks like an action mask"):
        EnvSource.probe(Config(env=WithUnusedMasks))


@pytest.mark.thorough
@pytest.mark.parametrize("env", ["lbforaging:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"])
def test_the_real_packages_train_and_evaluate_with_no_flag(env):
    pytest.importorskip(env.partition(":")[0])
    run = train_serially(env=env, algo="mappo", total_steps=500)
    assert (run.status, run.restarts) == ("finished", 0)
    assert axiomrl.evaluate(run, 1)["mean_return"] >= 0
