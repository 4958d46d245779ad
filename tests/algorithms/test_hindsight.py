"""Hindsight's rewards and endings are those that the env would have given."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import axiomrl
from axiomrl.algorithms.addons.her import ACHIEVED, DESIRED, Hindsight
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.replay.store import Replay
from tests.running import train_serially


class Arrive(gym.Env):
    """A walk from cell 0, which pays 1 and ends at the goal. It has no `compute_terminated`."""

    observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], spaces.Box(-9, 9, (1,))))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.age = 0, int(self.np_random.integers(2, 7)), 0
        return self.show(), {}

    def show(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) * 1.0

    def step(self, action):
        self.place, self.age = int(np.clip(self.place + action - 1, 0, 6)), self.age + 1
        return self.show(), float(self.place == self.goal), self.place == self.goal, self.age >= 12, {}


class Told(Arrive):
    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


class Near(Arrive):
    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum(-1)


class ReadsInfo(Arrive):
    def compute_reward(self, achieved, desired, info):
        return (info if isinstance(info, dict) else info[0])["effort"]


class EndsEarly(Arrive):
    def compute_terminated(self, achieved, desired, info):
        return (achieved <= desired).all(-1)


def relabelled_endings(env, episodes):
    """Each episode is its cells, its goal and whether it terminated. Gives (cell, new goal, ends)."""
    layout = Layout.of(env.observation_space, env.action_space, {})
    hindsight, replay = Hindsight(env, layout), Replay(layout, 100)
    for column, (cells, goal, terminated) in enumerate(episodes):
        achieved = torch.tensor(cells).float().view(-1, 1, 1)
        final = (torch.arange(len(cells)) == len(cells) - 1)[:, None]
        rows = {ACHIEVED: achieved, DESIRED: torch.full_like(achieved, goal), "action": 0 * achieved}
        paid = env.compute_reward(achieved.numpy(), rows[DESIRED].numpy(), {})
        rows |= {"reward": torch.tensor(paid).float().roll(-1, 0), "column": torch.tensor([[column]])}
        rows |= {"final": final, "valid": ~final, "terminated": final & terminated}
        hindsight.check(rows)
        replay.add(rows)
    places = replay.draw(torch.rand(2, 500).double())
    drawn = replay.transitions(places, 1, 0.5)
    batch = hindsight.relabelled(replay, places, drawn, Config(hindsight_share=1))
    cells, goals = (batch.next_rows[name][:, 0].tolist() for name in (ACHIEVED, DESIRED))
    return set(zip(cells, goals, (batch.discount == 0).tolist(), strict=True))


@pytest.mark.parametrize("env", [Arrive, Told, Near])
def test_a_new_goal_ends_the_episode_where_the_envs_own_does(env):
    found = relabelled_endings(env(), [([0, 1, 2, 3], 3, True), ([0, 1, 2], 6, False)])
    assert len(found) == 6 and all(ends == (cell == goal) for cell, goal, ends in found)


@pytest.mark.parametrize("env", [Arrive, Near])
def test_an_ending_that_is_no_arrival_stays_where_it_was(env):
    found = relabelled_endings(env(), [([0, 1, 2, -1], 2, True)])
    assert all(ends == (cell == -1) for cell, _, ends in found)


def test_a_fall_is_kept_beside_compute_terminated():
    class Falls(Arrive):
        def compute_terminated(self, achieved, desired, info):
            return False

    assert (-1, -1, True) in relabelled_endings(Falls(), [([0, 1, -1], 5, True)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"env": Arrive, "wrappers": [lambda env: gym.wrappers.TransformReward(env, lambda r: r - 0.1)]},
            "paid -0.1 for a step, but its compute_reward gives 0",
        ),
        ({"env": ReadsInfo}, "looks for 'effort' in the info"),
        ({"env": EndsEarly}, "compute_terminated says that it ends there"),
    ],
)
def test_functions_that_contradict_the_envs_steps_are_refused(settings, message):
    with pytest.raises(axiomrl.RunError, match=message):
        train_serially(algo="dqn", hindsight=True, **settings)


@pytest.mark.thorough
def test_an_env_that_ends_on_arrival_is_solved_without_compute_terminated():
    run = axiomrl.train(env=Arrive, algo="dqn", hindsight=True, total_steps=25_000, serial=True, device="cpu")
    assert axiomrl.evaluate(run, 50)["mean_return"] == 1


def test_relabelling_follows_an_attribute_that_a_callback_changes():
    asked = []

    class Priced(Arrive):
        prize = 1

        def compute_reward(self, achieved, desired, info):
            asked.append(self.prize)
            return self.prize * super().compute_reward(achieved, desired, info)

        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, self.prize * reward, *rest

    class Raises(axiomrl.Callback):
        every_steps = 100

        def on_steps(self, run):
            run.set_env_attr("prize", 1 + run.steps // 100)

    quick = {"learning_starts": 50, "replay_ratio": 0.05, "hidden": [8], "total_steps": 390}
    train_serially(env=Priced, algo="dqn", hindsight=True, callbacks=Raises(), **quick)
    assert asked == sorted(asked) and {*asked} == {1, 2, 3, 4}
