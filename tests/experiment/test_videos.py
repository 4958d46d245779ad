"""--video-every."""

import io
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import axiomrl
from axiomrl import SettingsError
from axiomrl.storage.folder import read_lines
from tests.running import SMALL, checkpoint_steps, train_serially, weights_of
from tests.simulators import Recall
from tests.task_envs import Lever
from tests.toy_envs import Paid, UsesGlobalRandom


class Clock(Lever):
    """Its picture is as bright as its episode is old."""

    def render(self):
        return np.full((6, 9, 3), 40 * self.age, np.uint8)


def shown(tag="video"):
    """The GIFs that TensorBoard shows, by their steps."""
    events = EventAccumulator("run", size_guidance={"images": 0}).Reload()
    return [(image.step, image.encoded_image_string) for image in events.Images(tag)]


def brightness(gif):
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(gif)))
    return [frame.convert("L").getpixel((0, 0)) for frame in frames]


def test_tensorboard_shows_one_whole_episode_at_each_interval_and_at_the_end():
    run = train_serially(env=Clock, video_every=100, total_steps=220)
    assert [steps // 100 for steps, _ in shown()] == [1, 2, 2] and shown()[-1][0] == run.steps
    for steps, gif in shown():
        assert brightness(gif) == [0, 40, 80, 120, 160]
        assert Path(f"run/videos/step-{steps}.gif").read_bytes() == gif
    assert not Path("run/unfilmed").exists() and not Path("run/evaluations.jsonl").exists()


def test_a_stop_between_a_gif_and_its_record_costs_no_video(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("axiomrl.storage.videos.gif_record", stop)
        train_serially(env=Clock, video_every=100, total_steps=150)
    axiomrl.train(run_dir="run")
    assert [steps // 50 for steps, _ in shown()] == [2, 3] and not Path("run/unfilmed").exists()


@pytest.mark.parametrize("base", [UsesGlobalRandom, Recall])
@pytest.mark.thorough
def test_filming_changes_no_weight(base):
    class Drawn(base):
        def render(self):
            frame = torch.randint(256, (4, 4, 3)).byte().numpy() + np.random.randint(9, dtype=np.uint8)
            return [frame] if base is Recall else frame

    train_serially(env=Drawn, video_every=64)
    train_serially(env=Drawn, run_dir="unwatched")
    assert len(shown()) > 2 and torch.equal(weights_of("run"), weights_of("unwatched"))


@pytest.mark.thorough
def test_a_resume_films_on_and_drops_the_videos_of_weights_that_are_gone():
    first = train_serially(env=Clock, video_every=100, eval_every=150, total_steps=220)
    kept = checkpoint_steps("run")[0]
    for steps in checkpoint_steps("run")[1:]:
        Path(f"run/checkpoints/step-{steps}.pt").unlink()
    Path("run/checkpoints/best.pt").unlink()
    for _ in range(2):  # the second start finds the run finished
        run = train_serially(total_steps=330)
    filmed = [steps for steps, _ in shown()]
    assert kept < 200 and [steps // 100 for steps in filmed] == [1, 2, 3, 3] and filmed[-1] == run.steps
    assert {file.name for file in Path("run/videos").iterdir()} == {f"step-{steps}.gif" for steps in filmed}
    assert Path(f"run/discarded/step-{first.steps}.gif").exists()
    assert [line["steps"] // 150 for line in read_lines(Path("run/evaluations.jsonl"))] == [1, 2, 2]


@pytest.mark.thorough
def test_each_task_gets_a_video():
    train_serially(env=Lever, tasks={"left": {}, "right-1.b": {"right": 1}}, video_every=1000)
    assert [brightness(shown(f"video/{task}")[0][1]) for task in ("left", "right-1.b")] == [[0], [255]]


@pytest.mark.thorough
def test_an_endless_episode_is_cut_and_large_frames_are_shrunk():
    class Endless(Lever):
        def render(self):
            return np.full((32, 512, 3), 255 * (self.age % 2), np.uint8)

    train_serially(env=Endless, env_kwargs={"length": 10**9}, video_every=1000)
    ((_, gif),) = shown()
    assert Image.open(io.BytesIO(gif)).size == (256, 16) and len(brightness(gif)) == 1001


@pytest.mark.thorough
def test_training_goes_on_while_a_video_is_held_up_and_its_crash_costs_only_that_video(caplog):
    class Waits(Clock):
        def step(self, action):
            time.sleep(0.01)  # or training would take the CPU from the filming
            return super().step(action)

        def render(self):
            if self.age and not Path("filming").exists():
                Path("filming").touch()
                while not Path("go on").exists():
                    time.sleep(0.01)
                os._exit(3)
            return super().render()

    held_up_at = []

    def release(run, metrics):
        held_up_at.extend([run.steps] * Path("filming").exists())
        if len(held_up_at) > 1:
            Path("go on").touch()
            run.stop()

    every = {"video_every": 200, "eval_every": 200, "eval_episodes": 1, "num_workers": 1}
    run = axiomrl.train(env=Waits, callbacks=release, total_steps=10**9, run_dir="run", **SMALL | every)
    assert held_up_at[1] > held_up_at[0] and shown()[-1][0] == run.steps
    assert caplog.text.count("Skipping the") == caplog.text.count("Skipping the video") == 1


@pytest.mark.parametrize("serial", [True, False])
@pytest.mark.thorough_after(1)
def test_an_env_that_cannot_draw_is_refused_at_the_start(serial):
    with pytest.raises(SettingsError, match=r"--video-every: \S*Paid cannot be shown"):
        train_serially(env=Paid, video_every=10, serial=serial)
    assert not Path("run").exists()


def test_a_missing_extra_is_refused_at_the_start(monkeypatch):
    monkeypatch.delitem(sys.modules, "axiomrl_ext.video", raising=False)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(SettingsError, match=r"--video-every: .*pip install '\.\[play\]'"):
        train_serially(env=Clock, video_every=10)
    assert not Path("run").exists()
