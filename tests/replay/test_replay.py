import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from axiomrl.envs.layout import Layout
from axiomrl.errors import SettingsError
from axiomrl.replay.store import Replay
from axiomrl.storage.replay_files import load_replay, save_replay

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


def feed(replay, streams, rollout, first=0, last=None):
    for start in range(first, last or len(streams[0]["final"]) - 1, rollout):
        for column, rows in enumerate(streams):
            piece = {name: each[start : start + rollout + 1] for name, each in rows.items()}
            replay.add(piece | {"acted": np.append(~piece["final"][:-1], False)}, column)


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
    st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 6), st.sampled_from([45, 1000]), st.booleans()
)
def test_n_step_targets_match_a_plain_loop_also_once_it_has_wrapped(
    seed, n_step, rollout, capacity, prioritized
):
    rng, rows = np.random.default_rng(seed), 12 * rollout + 1
    streams, replay = (
        [stream(column, rows, rng) for column in range(3)],
        Replay(NUMBERED, capacity, 1, prioritized),
    )
    feed(replay, streams, rollout)
    drawn = replay.sample(100, n_step, 0.9, rng)
    for at, (column, row) in enumerate(drawn.rows["observation"].astype(int)):
        own, total, discount, end = streams[column], 0, 1, row
        while end < min(row + n_step, rows - 1) and not own["final"][end]:
            total, discount, end = total + discount * own["reward"][end], 0.9 * discount, end + 1
        assert end > row
        assert drawn.action[at] == own["action"][row]
        assert drawn.reward[at] == pytest.approx(total, abs=1e-5)
        assert drawn.discount[at] == pytest.approx(0 if own["terminated"][end] else discount)
        assert drawn.next_rows["observation"][at].tolist() == [column, end]


def test_each_observation_is_stored_once_and_every_step_can_be_drawn():
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 1000)
    feed(replay, streams := [stream(column, 41, rng) for column in range(2)], rollout=4)
    stored = replay.rings["observation"].items[: replay.rings["observation"].count]
    assert len(np.unique(stored, axis=0)) == len(stored)
    drawn = np.unique(replay.sample(5000, 1, 1, rng).rows["observation"], axis=0)
    assert len(drawn) == replay.steps == sum((~each["final"][:-1]).sum() for each in streams)


def test_a_rebuilt_env_is_not_joined_to_the_one_before():
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 100)
    for env in (7, 8):
        feed(replay, [stream(env, 5, rng, ending=0)], rollout=4)
    drawn = replay.sample(200, 3, 1, rng)
    assert np.array_equal(drawn.rows["observation"][:, 0], drawn.next_rows["observation"][:, 0])


def test_sampling_follows_the_priorities():
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 1500, prioritized=True)
    feed(replay, [stream(0, 2001, rng, ending=0)], rollout=100)
    numbers = np.arange(501, 2000)
    replay.note_errors(numbers, errors := np.array([0.1, -1, 10])[numbers % 3])
    drawn = replay.sample(30_000, 1, 1, rng).numbers
    expected = np.bincount(numbers % 3, np.abs(errors) ** 0.6)
    assert np.bincount(drawn % 3) / 30_000 == pytest.approx(expected / expected.sum(), abs=0.01)
    assert (drawn.min(), drawn.max()) == (pytest.approx(503, abs=2), pytest.approx(1997, abs=2))


@pytest.mark.parametrize("shifts", [True, False])
def test_stacks_come_back_whole_and_each_frame_is_stored_once(shifts):
    rng, replay = np.random.default_rng(0), Replay(STACKED, 600, frame_stack=4)
    rows = stacked_stream(1501, rng)
    rows["observation"] = rows["observation"][:, :: 1 if shifts else -1]
    feed(replay, [rows], rollout=10)
    drawn = replay.sample(2000, 1, 1, rng)
    assert np.array_equal(drawn.rows["observation"], rows["observation"][drawn.reward.astype(int)])
    assert np.array_equal(drawn.next_rows["observation"], rows["observation"][drawn.reward.astype(int) + 1])
    assert (replay.rings["frames of observation"].count <= 1501 + 3 * (1 + rows["final"].sum())) == shifts


def test_a_million_atari_steps_fit_in_8_gb():
    atari = Layout.of(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(18), {})
    assert 7.056e9 < Replay.size_in_bytes(atari, 1_000_000, 4) < 8e9
    small = Replay(atari, 1000, 4)
    assert sum(ring.items.nbytes for ring in small.rings.values()) <= Replay.size_in_bytes(atari, 1000, 4)


@pytest.mark.parametrize("capacity", [100, 300, 900])
def test_a_saved_replay_comes_back_at_any_capacity(tmp_path, capacity):
    rng, replay = np.random.default_rng(0), Replay(STACKED, 300, 4, prioritized=True)
    rows = stacked_stream(2001, rng)
    for first, last in [(0, 100), (100, 1800), (1800, 1900), (1900, 2000)]:
        feed(replay, [rows], 10, first, last)
        replay.note_errors(replay.sample(50, 1, 1, rng).numbers, rng.random(50))
        save_replay(replay, tmp_path)
    load_replay(loaded := Replay(STACKED, capacity, 4, prioritized=True), tmp_path)
    drawn = loaded.sample(3000, 1, 1, rng)
    assert np.array_equal(drawn.next_rows["observation"], rows["observation"][drawn.reward.astype(int) + 1])
    assert np.array_equal(loaded.priorities_of(drawn.numbers), replay.priorities_of(drawn.numbers))
    assert (loaded.steps, np.ptp(drawn.numbers)) == (replay.steps, pytest.approx(min(capacity, 300), abs=8))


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
