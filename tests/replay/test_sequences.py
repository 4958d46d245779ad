"""Sequences from a replay, the carries at their starts, and draws from a dataset and a source at once."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import axiomrl
from axiomrl.algorithms import OffPolicy
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.models.action_values import QPolicy
from axiomrl.replay.store import Carries, Replay
from axiomrl.shared.slots import acted_rows
from axiomrl.storage.replay_files import load_replay
from tests.algorithms.spies import spy_on
from tests.algorithms.test_drawn_rows import numbered_episode, numbers_in
from tests.batches import acted_batch, make_algorithm, make_policy
from tests.probes import Quiz, Recall
from tests.replay.test_replay import NUMBERED, STACKED, feed, note_errors, save_replay, stacked_stream, stream
from tests.running import train_serially

STATE = {"state": ((2,), "float32")}


class PaidRecall(Recall):
    """Every answer pays. The best return is 1 with memory and 0.4 without."""

    score = Quiz.score


class RecurrentQ(OffPolicy):
    """One-step Q-learning over sequences, from their stored state."""

    preset, network, scales_rewards, capturable = "dqn", QPolicy, True, True
    uses = Uses("rnn")

    def __init__(self, policy, settings):
        super().__init__(policy, settings)
        self.optimizer = self.optimizer_of(policy)

    @classmethod
    def sequence_length(cls, settings):
        return 4

    def exploration(self, progress):
        return 0.3

    def learn(self, batch):
        values = self.policy(batch)
        following = values[1:].detach().amax(2) * ~batch["terminated"][1:]
        taken = values[:-1].gather(2, batch["action"][:-1].long()).squeeze(2)
        errors = (taken - batch["reward"][:-1] - self.settings.gamma * following) * batch["valid"][:-1]
        self.descend(self.optimizer, (batch["weight"] * errors.square()).mean())
        return errors.abs().amax(0)


def draw_sequences(replay, count, rng, length):
    """Sequences as arrays, with their `places`."""
    places = replay.draw(torch.from_numpy(rng.random((2, count))))
    return tree_map(torch.Tensor.numpy, replay.sequences(places, length) | {"places": places})


def with_states(rows):
    """The state before each row is that row's number, counted from 1, twice."""
    return rows | {"state": np.arange(1, len(rows["final"]) + 1, dtype=np.float32)[:, None].repeat(2, 1)}


def assert_is_the_sequence_from(start, rows, drawn, index):
    newest, length = len(rows["final"]) - 1, len(drawn["valid"]) - 1
    end = start
    while end < min(start + length, newest) and not rows["final"][end]:
        end += 1
    assert end > start
    for step in range(length + 1):
        row, found = (
            start + step,
            {name: drawn[name][step, index] for name in ("valid", "final", "terminated")},
        )
        assert np.array_equal(drawn["observation"][step, index], rows["observation"][min(row, end)])
        assert found["valid"] == (row < end)
        assert found["final"] == (row == end and rows["final"][end])
        assert found["terminated"] == (row == end and rows["terminated"][end])
        assert drawn["padding"][step, index] == (row >= end and end < start + length)
        assert drawn["reward"][step, index] == (rows["reward"][row] if row < end else 0)
        assert row >= end or drawn["action"][step, index] == rows["action"][row]


@given(
    st.integers(0, 10**6),
    st.integers(1, 9),
    st.integers(1, 6),
    st.sampled_from([90, 1000]),
    st.integers(1, 2),
)
def test_sequences_match_a_plain_loop_also_once_it_has_wrapped(seed, length, rollout, capacity, together):
    rng, replay = np.random.default_rng(seed), Replay(NUMBERED, capacity)
    streams = [stream(column, 12 * rollout + 1, rng) for column in range(3)]
    feed(replay, streams, rollout, together=together)
    drawn = draw_sequences(replay, 30, rng, length)
    assert drawn["observation"].shape == (length + 1, 30, 2)
    assert np.array_equal(acted_rows(drawn), drawn["valid"][:-1])
    for index, (column, start) in enumerate(drawn["observation"][0].astype(int)):
        assert_is_the_sequence_from(start, streams[column], drawn, index)


@pytest.mark.parametrize("together", [1, 3])
def test_with_carries_sequences_start_where_the_state_is_known_and_cover_every_step(together):
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 1000, carries=Carries(STATE, rollout=5))
    streams = [with_states(stream(column, 61, rng)) for column in range(2)]
    feed(replay, streams, 5, together=together)
    expected = {
        (column, row, 0 if row % 5 else row + 1)
        for column, rows in enumerate(streams)
        for row in range(60)
        if not rows["final"][row] and (row % 5 == 0 or rows["final"][row - 1])
    }
    drawn = draw_sequences(replay, 2000, rng, 5)
    assert drawn["state"].shape == (1, 2000, 2)
    assert set(map(tuple, np.hstack([drawn["observation"][0], drawn["state"][0, :, 1:]]))) == expected
    assert len(np.unique(drawn["observation"][drawn["valid"]], axis=0)) == replay.steps


def test_a_carry_takes_room_once_for_each_trajectory():
    plain, recurrent = (
        Replay.size_in_bytes(NUMBERED, 10**6, 1, {}, own)
        for own in (None, Carries({"state": ((512,), "float32")}, 50))
    )
    assert recurrent - plain == pytest.approx(10**6 * (8 + 4 * 512 / 50), rel=0.1)


def test_no_sequence_starts_from_a_carry_that_was_overwritten(monkeypatch):
    """These trajectories are far shorter than the replay expects, so its rows outlast their carries."""
    monkeypatch.setattr("axiomrl.replay.store.SPARE_ITEMS", 0)
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 100, carries=Carries(STATE, rollout=10))
    feed(replay, [with_states(stream(0, 81, rng, ending=0))], rollout=2)
    drawn = draw_sequences(replay, 500, rng, 10)
    assert np.array_equal(drawn["state"][0, :, 0], drawn["observation"][0, :, 1] + 1)
    assert set(drawn["observation"][0, :, 1]) == set(range(60, 80, 2))


def test_sequences_of_stacked_frames_keep_their_carries_and_priorities_through_a_save(tmp_path):
    def empty():
        return Replay(STACKED, 300, 4, prioritized=True, carries=Carries(STATE, rollout=10))

    rng, replay = np.random.default_rng(0), empty()
    rows = with_states(stacked_stream(1001, rng))
    for first, last in [(0, 900), (900, 1000)]:
        feed(replay, [rows], 10, first, last)
        note_errors(replay, draw_sequences(replay, 20, rng, 1)["places"], 9 * rng.random(20))
        save_replay(replay, tmp_path)
    load_replay(loaded := empty(), tmp_path)
    drawn = draw_sequences(loaded, 100, np.random.default_rng(1), 12)
    assert_close(drawn, draw_sequences(replay, 100, np.random.default_rng(1), 12))
    priorities = replay.rings["priority"].items[drawn["places"]].numpy()
    assert drawn["weight"][0] == pytest.approx(priorities.min() / priorities) and np.ptp(priorities) > 1
    for index, start in enumerate(drawn["reward"][0].astype(int)):
        assert_is_the_sequence_from(start, rows, drawn, index)
        assert drawn["state"][0, index, 0] == (0 if start % 10 else start + 1)


def test_files_with_no_carries_are_refused_by_a_replay_that_needs_them(tmp_path):
    replay = Replay(NUMBERED, 100)
    feed(replay, [stream(0, 11, np.random.default_rng(0))], 5)
    save_replay(replay, tmp_path)
    with pytest.raises(SettingsError, match="has no state"):
        load_replay(Replay(NUMBERED, 100, carries=Carries(STATE, 5)), tmp_path)


@pytest.mark.thorough
def test_a_recurrent_algorithm_learns_to_recall_from_sequences_and_resumes_with_them(caplog):
    """A rollout is shorter than an episode, so the cue reaches later answers only through a stored state."""
    settings = {
        "algo": f"{__name__}:RecurrentQ",
        "env": f"{__name__}:PaidRecall",
        "rnn": "gru",
        "rnn_size": 16,
    }
    settings |= {"hidden": 16, "rollout": 4, "num_envs": 8, "batch_size": 32, "lr": 0.01, "gamma": 0.5}
    settings |= {"learning_starts": 100, "replay_ratio": 0.1, "replay_size": 1000, "save_replay": True}
    train_serially(**settings, total_steps=2000)
    axiomrl.train(run_dir="run", total_steps=4000)
    assert "filled afresh" not in caplog.text
    assert axiomrl.evaluate("run", episodes=30)["mean_return"] > 0.9


def recurrent_q(device="cpu", **settings):
    small = {"rnn": "gru", "rnn_size": 4, "hidden": 4, "rollout": 4, "learning_starts": 0, "replay_size": 100}
    config = Config(**small | settings)
    return RecurrentQ(QPolicy(make_policy().layout, config).to(device), config)


def test_a_rollout_that_is_longer_than_the_sequences_is_refused():
    with pytest.raises(SettingsError, match="some steps would be in none"):
        recurrent_q(rollout=5).replay  # noqa: B018


def test_an_extra_field_that_a_sequence_would_hide_is_refused(monkeypatch):
    monkeypatch.setattr(RecurrentQ, "extra_field_shapes", lambda *_: {"weight": ((), "float32")})
    with pytest.raises(SettingsError, match="'weight' has a name that sequences use"):
        recurrent_q().replay  # noqa: B018


def with_a_dataset(algorithm):
    """Its rows are numbered from 100."""
    prioritized = algorithm.settings.prioritized
    algorithm.dataset = Replay(algorithm.policy.layout, 9, 1, prioritized, algorithm.device)
    episode = numbered_episode(make_policy(), first=100)
    algorithm.dataset.add({name: values.to(algorithm.device) for name, values in episode.items()})
    return algorithm


@pytest.mark.parametrize(("share", "rows"), [(0, 0), (0.25, 8), (0.7, 22), (1, 32)])
def test_every_minibatch_has_its_share_of_a_dataset_that_is_never_overwritten(share, rows, monkeypatch):
    minibatches = spy_on("dqn", monkeypatch)
    algorithm = make_algorithm(
        "dqn", hidden=4, batch_size=32, learning_starts=0, replay_size=18, dataset_share=share
    )
    with_a_dataset(algorithm)
    for first in range(0, 50, 10):
        minibatches.clear()
        algorithm.update(numbered_episode(algorithm.policy, first), 0)
    assert [int((numbers_in(batch) >= 100).sum()) for batch in minibatches] == [rows] * 8
    for batch in minibatches:
        assert_close(batch.next_rows["observation"], batch.rows["observation"] + 1)
    of_dataset = set(range(100, 108)) if share else set()
    of_source = {*range(30, 38), *range(40, 48)} if share < 1 else set()
    assert {int(number) for batch in minibatches for number in numbers_in(batch)} == of_dataset | of_source


def test_the_errors_of_a_mixed_minibatch_set_the_priorities_of_their_own_rows(monkeypatch):
    def learn(self, batch):
        return batch["observation"][0, :, 0]

    monkeypatch.setattr(RecurrentQ, "learn", learn)
    algorithm = with_a_dataset(recurrent_q(rnn="none", batch_size=32, prioritized=True, dataset_share=0.25))
    algorithm.update(numbered_episode(algorithm.policy, first=10), 0)
    for replay, first in ((algorithm.dataset, 100), (algorithm.replay, 10)):
        expected = torch.arange(first, first + 8) ** 0.6
        assert_close(replay.rings["priority"].items[:8], expected, atol=1e-3, rtol=0)


@pytest.mark.gpu
def test_mixed_sequences_never_wait_for_the_device_and_train_alike_in_a_graph(simulated):
    def weights(cuda_graphs):
        torch.manual_seed(0)
        settings = {"batch_size": 4, "replay_ratio": 1 / 8, "prioritized": True, "cuda_graphs": cuda_graphs}
        algorithm = with_a_dataset(recurrent_q("cuda", **settings))
        actor = make_policy(network=QPolicy, rnn="gru", rnn_size=4)
        for _ in range(3):
            batch = acted_batch(actor, rollout=4, columns=4, ending=0) | {"column": torch.arange(4)[None]}
            batch = {name: values.cuda() for name, values in batch.items()}
            with simulated.counting() as counted:
                algorithm.update(batch, 0)
            torch.cuda.synchronize()
        assert (counted.waits, algorithm.gradient_steps) == (0, 4)
        return algorithm.policy.state_dict()

    assert_close(weights(True), weights(False))
