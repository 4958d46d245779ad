"""A replay is saved by default, beside training, and is reused only for the task that filled it."""

import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import axiomrl
from axiomrl.replay.store import Replay
from axiomrl.storage import replay_files
from axiomrl.storage.replay_files import ReplayWriter, load_replay
from tests.controls.envs import CLOCK
from tests.replay.test_replay import NUMBERED, draw, feed, stream
from tests.running import train_serially

DQN = CLOCK | {"algo": "dqn", "hidden": [8], "learning_starts": 100, "replay_ratio": 0.05, "n_step": 1}


def saved_rewards(folder):
    with np.load(Path(folder, "0/index.npz")) as index:
        return set(index["reward"][index["next"] >= 0].tolist())


def numbered_rows(count, rng):
    return stream(0, count, rng, ending=0) | {"reward": np.arange(count, dtype=np.float32)}


def test_a_resumed_run_makes_the_gradient_steps_of_an_unbroken_one():
    train_serially(**DQN)
    run = axiomrl.train(run_dir="run", total_steps=400)
    assert run.gradient_steps == pytest.approx(0.05 * (run.steps - 100), abs=1)


@pytest.mark.parametrize("change", [{"env_kwargs": {"level": 1}}, {"reward_clip": 1}], ids=str)
def test_rows_with_the_old_rewards_are_set_aside(change):
    first = train_serially(**DQN, env_kwargs={"level": 30})
    before = saved_rewards("run/replay")
    axiomrl.train(run_dir="run", total_steps=400, **change)
    assert max(saved_rewards("run/replay")) <= 1 < max(before)
    assert saved_rewards(f"run/replay-{first.steps}") == before


def test_a_disk_without_room_is_named_before_training(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000_000))
    with pytest.raises(axiomrl.SettingsError, match=r"0\.01 GB is free.*--no-save-replay"):
        train_serially(**DQN, total_steps=10**6, replay_size=10**6)
    assert not Path("run").exists()
    assert train_serially(**DQN, replay_size=10**6).status == "finished"  # which never fills its replay


def test_a_slow_disk_gets_the_replay_as_it_was_while_training_goes_on(tmp_path, monkeypatch):
    rng, replay, disk, save = np.random.default_rng(0), Replay(NUMBERED, 100), threading.Event(), np.save
    monkeypatch.setattr(np, "save", lambda *what: disk.wait(60) and save(*what))
    rows, writer = numbered_rows(401, rng), ReplayWriter({tmp_path: replay})
    feed(replay, [rows], 10, last=50)
    writer.save()
    feed(replay, [rows], 10, first=50)  # which overwrites every row
    writer.write_ahead()
    disk.set()
    writer.finish()
    load_replay(loaded := Replay(NUMBERED, 100), tmp_path)
    drawn = draw(loaded, 2000, rng)
    assert set(drawn.reward.tolist()) == set(range(50))
    assert np.array_equal(drawn.rows["observation"], rows["observation"][drawn.reward.astype(int)])


@pytest.mark.parametrize("is_killed", [True, False])
def test_writing_ahead_spares_the_last_save_and_takes_bounded_room(tmp_path, monkeypatch, is_killed):
    rng, replay = np.random.default_rng(0), Replay(NUMBERED, 100)
    monkeypatch.setattr(replay_files, "LOOK_SECONDS", 0)
    monkeypatch.setattr(replay_files, "FILE_BYTES", 10 * replay.rings["observation"].items[0].nbytes)
    rows, writer = numbered_rows(601, rng), ReplayWriter({tmp_path: replay})
    for last in range(20, 601, 20):
        feed(replay, [rows], 10, last - 20, last)
        writer.save() if last == 200 or (last == 600 and not is_killed) else writer.write_ahead()
        writer.finish()
        assert sum(len(np.load(file)) for file in tmp_path.glob("*.npy")) <= 220
    load_replay(loaded := Replay(NUMBERED, 100), tmp_path)
    drawn = draw(loaded, 3000, rng)
    assert set(drawn.reward.tolist()) == set(range(101, 200) if is_killed else range(501, 600))
    assert np.array_equal(drawn.rows["observation"], rows["observation"][drawn.reward.astype(int)])


def test_a_last_save_that_fails_is_an_error(monkeypatch):
    def fill(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", fill)
    with pytest.raises(axiomrl.RunError, match="No space left"):
        train_serially(**DQN)
