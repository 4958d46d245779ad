import sys
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pygame
import pytest

from axiomrl import SettingsError
from tests.commands import axiomrl_command
from tests.running import train_serially
from tests.toy_envs import Paid, PaysForOne


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("file", ["-a film.mp4", "film.gif"])
@pytest.mark.thorough
def test_a_video_has_a_frame_for_each_observation_with_no_display(file, capsys):
    train_serially(vectorize="native", total_steps=1)
    axiomrl_command("play", "run", f"--video={file}")
    steps = int(capsys.readouterr().out.split(" in ")[1].split()[0])
    with imageio.get_reader(Path(file).absolute()) as reader:
        frames = [np.asarray(frame)[..., :3] for frame in reader]
    # A GIF merges frames that are alike.
    assert len(frames) == steps + 1 or (file.endswith("gif") and 1 < len(frames) <= steps)
    assert frames[0].shape == (400, 600, 3)
    assert not np.array_equal(frames[0], frames[-1])


def test_the_window_shows_what_an_env_made_by_a_lambda_draws(monkeypatch):
    train_serially(env=lambda: PaysForOne(), total_steps=1)
    with pytest.raises(SettingsError, match=r"no display.*--video"):
        axiomrl_command("play", "run")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().get_at((0, 0)))
    )
    axiomrl_command("play", "run", "--episodes", 2)
    assert [colour[:3] for colour in shown] == [(200, 200, 200)] * 4
    axiomrl_command("play", "run", "--video", "odd sides.mp4")
    assert imageio.get_reader("odd sides.mp4").get_data(0).shape == (16, 22, 3)


def test_an_env_that_cannot_draw_and_a_missing_extra_are_named(monkeypatch):
    train_serially(env=Paid, total_steps=1)
    with pytest.raises(SettingsError, match="Paid cannot be shown"):
        axiomrl_command("play", "run", "--video", "film.gif")
    monkeypatch.delitem(sys.modules, "axiomrl_ext.video")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(SettingsError, match=r"pip install '\.\[play\]'"):
        axiomrl_command("play", "run", "--video", "film.gif")


@pytest.mark.parametrize(
    "command", [["play"], ["export", "--output", "p.pt2"], ["plot", "--output", "p.png"], ["compare"]]
)
def test_a_folder_that_is_no_run_or_has_no_checkpoint_gets_one_line(command):
    Path("run/checkpoints").mkdir(parents=True)
    Path("other").mkdir()
    for folder in ("run", "other", "missing"):
        with pytest.raises(SettingsError, match=rf"^[^\n]*{folder} (is not a run|has no checkpoint)[^\n]*$"):
            axiomrl_command(command[0], folder, *command[1:])
