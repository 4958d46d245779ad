from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map

from axiomrl.envs.spaces.layout import Layout
from axiomrl.errors import SettingsError
from axiomrl.replay.store import Replay
from axiomrl.storage.replay_files import ReplayWriter, load_replay
from tests.running import ROOT

NUMBERED = Layout.of(spaces.Box(0, np.inf, (2,)), spaces.Discrete(2), {})
STACKED = Layout.of(spaces.Box(0, 255, (4, 8, 8), np.uint8), spaces.Discrete(2), {})


def stream(column, rows, rng, ending=0.2):
    """One column's rows. Each observation is its column and its row."""
    final = rng.random(rows) < ending
    return {
        "observation": np.stack([np.full(rows, column), np.arange(rows)], 1).astype(np.float32),
        "action": rng.integers(2, size=(rows, 1)),
        "reward": rng.normal(size=rows).astype(np.float32),
        "final": final,
        "terminated": final & (rng.random(rows) < 0.5),
    }


def feed(replay, streams, rollout, first=0, last=None, together=1):
    """`together` trajectories of each column arrive in one batch."""
    starts = range(first, last or len(streams[0]["final"]) - 1, rollout)
    for at in range(0, len(starts), together):
        pieces = [
            {name: each[start : start + rollout + 1] for name, each in rows.items()}
            | {"column": [column << 32]}
            for start in starts[at : at + together]
            for column, rows in enumerate(streams)
        ]
        replay.add(
            {name: torch.from_numpy(np.stack([each[name] for each in pieces], 1)) for name in pieces[0]}
        )


def draw(replay, count, rng, n_step=1, gamma=1):
    """A minibatch as arrays, with its `places`."""
    places = replay.draw(torch.from_numpy(rng.random((2, count))))
    drawn = replay.transitions(places, n_step, gamma)._asdict() | {"places": places}
    return SimpleNamespace(**tree_map(torch.Tensor.numpy, drawn))


def note_errors(replay, places, errors):
    replay.update_priorities(torch.from_numpy(places), torch.from_numpy(errors))


def stacked_stream(rows, rng):
    made, stack = stream(0, rows, rng, ending=0.02), np.zeros((4, 8, 8), np.uint8)
    stacks = []
    for row in range(rows):
        frame = rng.integers(256, size=(1, 8, 8), dtype=np.uint8)
        stacks.append(
            stack := frame.repeat(4, 0) if made["final"][row - 1] else np.vstack([stack[1:], frame])
        )
    return made | {"observation": np.stack(stacks), "reward": np.arange(rows, dtype=np.float32)}


@given(
    st.integers(0, 10**6),
    st.integers(1, 5),
    st.integers(1, 6),
    st.sampled_from([90, 1000]),
    st.booleans(),
    st.integers(1, 2),
)
def test_n_step_targets_match_a_plain_loop_also_once_it_has_wrapped(
    seed, n_step, rollout, capacity, prioritized, together
):
    rng, rows = np.random.default_rng(seed), 12 * rollout + 1
    streams, replay = (
        [stream(column, rows, rng) for column in range(3)],
        Replay(NUMBERED, capacity, 1, prioritized),
    )
    feed(replay, streams, rollout, together=together)
    drawn = draw(replay, 100, rng, n_step, 0.9)
    for at, (column, row) in enumerate(drawn.rows["observation"].astype(int)):
        own, total, discount, end = streams[column], 0, 1, row
        while end < min(row + n_step, rows - 1) and not own["final"][end]:
            total, discount, end = total + discount * own["reward"][end], 0.9 * discount, end + 1
        assert end > row
        assert drawn.action[at] == own["action"][row]
        assert drawn.reward[at] == pytest.approx(total, abs=1e-5)
        assert drawn.discount[at] == pytest.approx(0 if own["terminated"][end] else discount)
        assert drawn.next_rows["observation"][at].tolist() == [column, end]


@pytest.mark.parametrize("together", [1, 5])
def test_each_observation_is_stored_once_and_every_step_can_be_drawn(together):
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 1000)
    feed(replay, streams := [stream(column, 41, rng) for column in range(2)], rollout=4, together=together)
    stored = replay.rings["observation"].items[: replay.spans["observation"].count]
    assert len(np.unique(stored, axis=0)) == len(stored)
    drawn = np.unique(draw(replay, 5000, rng).rows["observation"], axis=0)
    assert len(drawn) == replay.steps == sum((~each["final"][:-1]).sum() for each in streams)


def test_a_rebuilt_env_is_not_joined_to_the_one_before():
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 100)
    for env in (7, 8):
        feed(replay, [stream(env, 5, rng, ending=0)], rollout=4)
    drawn = draw(replay, 200, rng, 3, 1)
    assert np.array_equal(drawn.rows["observation"][:, 0], drawn.next_rows["observation"][:, 0])


def test_sampling_follows_the_priorities():
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 1500, prioritized=True)
    feed(replay, [stream(0, 2001, rng, ending=0)], rollout=100)
    rows = np.arange(501, 2000)
    note_errors(replay, rows % 1500, errors := np.array([0.1, -1, 10])[rows % 3])
    drawn = draw(replay, 30_000, rng).rows["observation"][:, 1].astype(int)
    expected = np.bincount(rows % 3, np.abs(errors) ** 0.6)
    assert np.bincount(drawn % 3) / 30_000 == pytest.approx(expected / expected.sum(), abs=0.01)
    assert (drawn.min(), drawn.max()) == (pytest.approx(503, abs=2), pytest.approx(1997, abs=2))


@pytest.mark.parametrize("uniform", [0, 1 - 2**-53])
def test_even_the_most_extreme_draw_finds_the_one_step_among_idle_rows(uniform):
    rows, replay = stream(0, 301, np.random.default_rng(0), ending=1), Replay(NUMBERED, 500)
    rows["final"][170] = False
    feed(replay, [rows], rollout=100)
    drawn = replay.transitions(replay.draw(torch.full((2, 1), uniform, dtype=torch.float64)), 1, 1)
    assert (drawn.rows["observation"].tolist(), replay.steps) == ([[0, 170]], 1)


def test_an_opponents_rows_are_left_out():
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 100)
    feed(replay, [stream(at, 9, rng) | {"opponent": np.full(9, at)} for at in range(2)], rollout=4)
    assert set(draw(replay, 200, rng).rows["observation"][:, 0]) == {0}


def test_the_replay_of_the_first_release_comes_back_whole():
    """Each frame of that env holds its step's number, and so does the reward."""
    layout = Layout.of(spaces.Box(0, 255, (2, 8, 8), np.uint8), spaces.Discrete(2), {})
    load_replay(
        replay := Replay(layout, 150, 2, True),
        folder := ROOT / "tests/fixtures/first-release/frames/replay/0",
    )
    drawn, stored = draw(replay, 20_000, np.random.default_rng(0)), np.load(folder / "index.npz")
    assert np.array_equal(drawn.next_rows["observation"][:, :, 0, 0], drawn.reward[:, None] - [1, 0])
    assert np.array_equal(drawn.rows["observation"][:, 1, 0, 0], drawn.reward - 1)
    assert np.array_equal(drawn.discount == 0, drawn.reward == 11)
    assert sorted(replay.rings["priority"][torch.arange(150)].tolist()) == sorted(stored["priority"].tolist())
    assert (replay.steps, len(set(drawn.places))) == (stored["steps"], np.count_nonzero(stored["next"] >= 0))


@pytest.mark.parametrize(("shifts", "rollout", "together"), [(True, 10, 1), (False, 10, 1), (True, 2, 5)])
def test_stacks_come_back_whole_and_each_frame_is_stored_once(shifts, rollout, together):
    rng, replay = np.random.default_rng(0), Replay(STACKED, 600, frame_stack=4)
    rows = stacked_stream(1501, rng)
    rows["observation"] = rows["observation"][:, :: 1 if shifts else -1]
    feed(replay, [rows], rollout, together=together)
    drawn = draw(replay, 2000, rng)
    assert np.array_equal(drawn.rows["observation"], rows["observation"][drawn.reward.astype(int)])
    assert np.array_equal(drawn.next_rows["observation"], rows["observation"][drawn.reward.astype(int) + 1])
    assert (replay.spans["frames of observation"].count <= 1501 + 3 * (1 + rows["final"].sum())) == shifts


def test_a_million_atari_steps_fit_in_8_gb():
    atari = Layout.of(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(18), {})
    assert 7.056e9 < Replay.size_in_bytes(atari, 1_000_000, 4) < 8e9
    small = Replay(atari, 1000, 4)
    assert sum(ring.items.nbytes for ring in small.rings.values()) <= Replay.size_in_bytes(atari, 1000, 4)


def save_replay(replay, folder):
    writer = ReplayWriter({folder: replay})
    writer.save()
    writer.finish()


@pytest.mark.parametrize("capacity", [100, 300, 900])
def test_a_saved_replay_comes_back_at_any_capacity(tmp_path, capacity):
    rng, replay = np.random.default_rng(0), Replay(STACKED, 300, 4, prioritized=True)
    rows = stacked_stream(2001, rng)
    for first, last in [(0, 100), (100, 1800), (1800, 1900), (1900, 2000)]:
        feed(replay, [rows], 10, first, last)
        note_errors(replay, draw(replay, 50, rng).places, rng.random(50))
        save_replay(replay, tmp_path)
    load_replay(loaded := Replay(STACKED, capacity, 4, prioritized=True), tmp_path)
    drawn = draw(loaded, 3000, rng)
    assert np.array_equal(drawn.next_rows["observation"], rows["observation"][drawn.reward.astype(int) + 1])
    before, priorities = draw(replay, 20_000, rng), {}
    for each, found in ((replay, before), (loaded, drawn)):
        for row, priority in zip(found.reward, each.rings["priority"].items[found.places], strict=True):
            assert priorities.setdefault(row, priority) == priority
    assert (loaded.steps, np.ptp(drawn.reward)) == (replay.steps, pytest.approx(min(capacity, 300), abs=8))


def test_a_save_that_was_cut_off_leaves_the_one_before_and_damage_is_named(tmp_path):
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 300)
    rows, index = stream(0, 101, rng, ending=0), tmp_path / "index.npz"
    feed(replay, [rows], 10, last=50)
    save_replay(replay, tmp_path)
    earlier = index.read_bytes()
    feed(replay, [rows], 10, first=50)
    save_replay(replay, tmp_path)
    index.write_bytes(earlier)
    load_replay(loaded := Replay(NUMBERED, 300), tmp_path)
    assert loaded.steps == 50
    (piece,) = tmp_path.glob("*.npy")
    piece.unlink()
    with pytest.raises(SettingsError, match="is damaged"):
        load_replay(Replay(NUMBERED, 300), tmp_path)


@pytest.mark.parametrize("together", [1, 3])
def test_a_trajectory_that_ends_early_goes_on_from_its_newest_row(together):
    rng, replay = np.random.default_rng(0), Replay(STACKED, 600, frame_stack=4)
    rows, start = stacked_stream(500, rng), 0
    for _ in range(90 // together):
        pieces = []
        for length in rng.integers(5, size=together):
            piece = {name: values[start : start + 5].copy() for name, values in rows.items()}
            piece["observation"][length + 1 :] = 0
            pieces.append(piece | {"padding": np.arange(5) >= length, "column": [0]})
            start += length
        replay.add({name: torch.from_numpy(np.stack([own[name] for own in pieces], 1)) for name in pieces[0]})
    drawn = draw(replay, 5000, rng, n_step=2)
    steps = [row for row in range(start) if not rows["final"][row]]
    ends = {row: row + 1 if rows["final"][row + 1] or row + 1 == start else row + 2 for row in steps}
    expected = {
        (rows["observation"][row].tobytes(), rows["observation"][ends[row]].tobytes()) for row in steps
    }
    pairs = zip(drawn.rows["observation"], drawn.next_rows["observation"], strict=True)
    assert {(row.tobytes(), following.tobytes()) for row, following in pairs} == expected
    assert replay.steps == len(steps)
