"""No mean favours short episodes. In these tasks a win is quick and a loss is slow."""

import gymnasium as gym
import numpy as np
import pytest

import axiomrl
from axiomrl.envs.adapters.episodes import EpisodeBook
from axiomrl.learner.self_play import Games
from axiomrl.shared.counters import ENV, OPPONENT, SCORE, EpisodeReporter, EpisodeSummary
from axiomrl.shared.recent import FreshEpisodes, RecentEpisodes
from tests.running import train_serially

CHANCE, LOSS_STEPS = 0.4, 60


def rollouts(envs, count, attribute_at=None, first_env=0, seed=0):
    """The summaries of rollouts of eight steps, in which a win takes one step and pays 1."""
    rng = np.random.default_rng(seed)
    book, reporter = EpisodeBook(envs), EpisodeReporter(range(first_env, first_env + envs))
    reporter.restart(0)
    losing = np.zeros(envs, int)  # the steps left of a loss
    for number in range(count):
        reporter.attribute += number == attribute_at
        for _ in range(8):
            wins = (losing == 0) & (rng.random(envs) < CHANCE)
            losing = np.where(wins, 0, (losing - 1) % LOSS_STEPS)
            book.add_last_numbers(["won"], [wins * 1.0])
            book.add_step(wins * 1.0, losing == 0, np.zeros(envs, bool))
        yield reporter.summary(book.close())


def summary(*episodes, names=(ENV, "episode_return"), **envs):
    return EpisodeSummary(len(episodes), names, np.array(episodes, float).tobytes(), **envs)


def test_a_mean_is_fair_from_its_first_value_on_and_across_a_restart():
    recent, seen = RecentEpisodes(), []
    for start in range(2):
        for ended in rollouts(2000, 20, seed=start):
            recent.add(ended)
            seen.append(recent.means())
    assert not any(seen[:7]) and all(seen[7:])
    for name in ("episode_return", "info/won"):
        assert [means[name] for means in seen[7:]] == pytest.approx([CHANCE] * 33, abs=0.04)


def test_a_mean_is_fair_where_each_worker_has_one_env():
    recent = RecentEpisodes()
    for slots in zip(*(rollouts(1, 8, first_env=env, seed=env) for env in range(150)), strict=True):
        assert not recent.means()
        for ended in slots:
            recent.add(ended)
    assert recent.means()["episode_return"] == pytest.approx(CHANCE, abs=0.1)


def test_one_env_gives_the_mean_of_its_last_hundred():
    recent = RecentEpisodes()
    for episode in range(250):
        recent.add(summary([0, episode]))
    assert recent.means() == {"episode_return": np.mean(range(150, 250))}


def test_envs_weigh_the_same_and_a_lost_one_is_not_waited_for():
    recent = RecentEpisodes()
    recent.add(summary([0, 1], [0, 2], [0, 3], [1, 10], started=range(3)))
    assert recent.means() == {}
    recent.add(summary(lost=[2]))
    assert recent.means() == {"episode_return": 6}


def test_a_copied_member_is_not_scored_by_the_episodes_that_were_under_way():
    recent = RecentEpisodes()
    recent.add(summary([0, 1], [1, 1]))
    recent.start_afresh({}, with_those_under_way=False)
    recent.add(summary([0, -9], [1, -9], [0, 2]))
    assert recent.means() == {}
    recent.add(summary([1, 4]))
    assert recent.means() == {"episode_return": 3}


def test_a_curriculum_sees_fair_means_after_it_has_set_an_attribute():
    fresh, seen = FreshEpisodes(), []
    for number, ended in enumerate(rollouts(2000, 30, attribute_at=10)):
        if number == 10:
            fresh.start_with(1)
        seen.append(fresh.take([ended], 100))
    assert any(seen[:10]) and not any(seen[10:17]) and any(seen[17:])
    for means in filter(None, seen):
        assert means["episode_return"] == pytest.approx(CHANCE, abs=0.04)


def test_a_game_counts_once_all_that_began_as_early_have_ended():
    games, names = Games(), (ENV, OPPONENT, SCORE)
    assert games.take([summary([0, 1, 1], names=names, started=range(2))], [1]) == []
    assert games.take([summary([0, 1, 1], names=names)], [1]) == []
    assert games.take([summary([1, 1, 0], names=names)], [1]) == [(1, [1, 1, 0])]


class QuickWins(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wins, self.age = self.np_random.random() < CHANCE, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        return np.zeros(1, np.float32), self.prize * self.wins, self.wins, self.age >= LOSS_STEPS, {}


def test_quick_wins_meet_no_target():
    settings = {"num_envs": 256, "rollout": 16, "epochs": 1, "minibatches": 1, "checkpoint_seconds": 1e-6}
    run = train_serially(env=QuickWins, target_return=0.7, total_steps=20_000, **settings)
    assert run.steps >= 20_000 and run.episode_return == pytest.approx(CHANCE, abs=0.12)
    resumed = axiomrl.train(run_dir=run.dir, total_steps=run.steps + 1)
    assert resumed.episode_return == run.episode_return
    # The value that stands in after a resume is not that of another task.
    assert (
        axiomrl.train(run_dir=run.dir, total_steps=resumed.steps + 1, env_kwargs={"prize": 2}).episode_return
        is None
    )
