"""The books of episodes and of team rewards, against plain loops."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.agents import Teamwork
from axiomrl.envs.adapters.episodes import OPPONENT, EpisodeBook
from axiomrl.envs.making.source import EnvSource
from axiomrl.sampling.playing import play_episodes
from axiomrl.simulator.arrays import to_host
from tests.toy_envs import Counting

ENVS = 3


@given(st.integers(0, 2**16), st.integers(1, 9), st.booleans(), st.booleans())
def test_episodes_equal_a_plain_loop_over_any_rollouts(seed, rollout, resets_next_step, in_tensors):
    rng, convert = np.random.default_rng(seed), torch.from_numpy if in_tensors else np.array
    book = EpisodeBook(ENVS, to_host=to_host)
    found, expected, ended = [], [], np.zeros(ENVS, bool)
    rewards, is_whole = [[] for _ in range(ENVS)], [True] * ENVS
    for step in range(4 * rollout):
        idle = ended & resets_next_step
        ended, cut = (rng.random(ENVS) < chance for chance in (0.3, 0.1))
        reward = rng.normal(size=ENVS) * 10.0 ** rng.choice([0, 18], ENVS, p=[0.9, 0.1])
        book.leave_out(cut)
        book.add_terms(["twice/sum"], convert(2 * reward[None]))
        book.add_last_numbers(["step"], convert(np.array([step])))
        book.add_step(convert(reward), convert(ended), convert(idle))
        for env in np.flatnonzero(~idle):
            rewards[env].append(reward[env])
            is_whole[env] &= not cut[env]
            if ended[env]:
                total = sum(rewards[env])
                expected += [[total, len(rewards[env]), env, step, 2 * total]] * is_whole[env]
                rewards[env], is_whole[env] = [], True
        if step % rollout == rollout - 1:
            found += book.close().listed()
    numbers = [
        [*episode[:2], episode.env, episode.info["step"], episode.info["twice/sum"]] for episode in found
    ]
    assert np.array(numbers) == pytest.approx(np.array(expected))


def test_an_episode_lacks_the_numbers_that_it_never_gave():
    book = EpisodeBook(2)
    book.add_terms(["cost/sum"], [3], 0)
    book.add_last_numbers(["won", "height"], [1, np.inf], 1)
    book.add_step([0, 0], bytes([1, 1]), bytes(2))
    assert [episode.info for episode in book.close().listed()] == [{"cost/sum": 3}, {"won": 1}]


def test_a_return_is_the_mean_of_the_agents_that_appeared_and_that_no_opponent_played():
    book = EpisodeBook(1, roles=[0, 0, 1, 1, 2])
    book.add_step([1, np.nan, 2, 9, np.nan], bytes(1), bytes(1))
    assert book.close().listed() == []
    book.add_terms([OPPONENT], [4], 0, agent=3)
    book.add_step([1, 4, 1, np.nan, np.nan], bytes([1]), bytes(1))
    (episode,) = book.close().listed()
    assert (episode.episode_return, episode.length, episode.by_role) == (3, 2, {0: 3, 1: 3})
    assert (episode.opponent, episode.score) == (4, 0)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_team_shares_among_its_agents_in_play(convert):
    teammates = convert([[1.0, 1, 1, 0], [1, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1]])
    kept, shared = Teamwork(0.5).split(convert([[8.0, 4, 0, 2]]), convert([[1.0, 1, 0, 1]]), teammates)
    assert (kept.tolist(), shared.tolist()) == ([[4, 2, 0, 1]], [[3, 3, 0, 1]])


def test_a_team_reward_reaches_each_agent_once_also_while_it_waits_for_its_turn():
    def paid(share):
        source = EnvSource.probe(Config(env="tests.toy_games:Turns", team_reward=share))
        envs = source.batch(range(1), np.random.default_rng(0))
        row = envs.start()
        return np.array([envs.step(np.ones((2, 1), np.float32), row).reward for _ in range(7)])

    own, shared = paid(0), paid(1)
    assert own[0].sum() == 0  # only b has yet to appear, and nobody is paid before it does
    assert shared.sum(0) == pytest.approx([own.sum() / 2] * 2) and own.sum(0)[0] != own.sum(0)[1]


class ShortOrLong(Counting):
    """Of any two that are made in a row, one has episodes of 1 step and the other of 20."""

    lengths = itertools.cycle([1, 20])

    def __init__(self):
        super().__init__(next(self.lengths))


def test_playing_gives_each_env_its_quota_of_episodes_however_short():
    envs = EnvSource.probe(Config(env=ShortOrLong)).batch(range(2), np.random.default_rng(0))
    played = play_episodes(envs, envs.start(), [lambda row, due: torch.zeros(2, 1)], 4)
    assert sorted(episode.length for episode in played) == [1, 1, 20, 20]
