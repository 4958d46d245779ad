import json
import signal
import struct
from pathlib import Path

import pytest

import axiomrl
from axiomrl.storage.folder import read_lines
from tests.running import SMALL, train_serially, wait_until
from tests.task_envs import Lever


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **folders}.items():
        monkeypatch.setenv(name, value)
    import wandb

    yield wandb
    wandb.teardown()


@pytest.mark.thorough
def test_a_failed_run_shows_as_failed_and_the_users_own_stays_open(wandb, monkeypatch):
    own, codes, finish = wandb.init(), [], wandb.Run.finish
    monkeypatch.setattr(wandb.Run, "finish", lambda run, exit_code=0: codes.append(exit_code) or finish(run))
    with pytest.raises(axiomrl.RunError):
        train_serially(wandb="a-project", extra_loss=lambda *_: 1 / 0)
    assert codes == [1] and wandb.run is own
    own.finish()


def history(wandb):
    """The rows that the offline runs hold. Their files are LevelDB logs: pieces of records, in blocks."""
    wandb.teardown()
    for file in sorted(Path("run/wandb").glob("offline-run-*/run-*.wandb")):
        content, at, record = file.read_bytes(), 7, b""
        while (at := at + (-at % 2**15 if -at % 2**15 < 7 else 0)) < len(content):
            _, length, kind = struct.unpack_from("<IHB", content, at)
            record += content[at + 7 : (at := at + 7 + length)]
            if kind in (1, 4):  # a whole record, or its last piece
                items = wandb.proto.wandb_internal_pb2.Record.FromString(record).history.item
                yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
                record = b""


def assert_all_evaluations_are_in(rows):
    lines = read_lines(Path("run/evaluations.jsonl"))
    keys = ("std_return", "mean_length", "episodes", "sampled_return")
    expected = [[line[key] for key in ("steps", "mean_return", *keys)] for line in lines]
    names = ("steps", "eval_return", *(f"eval/{key}" for key in keys))
    assert sorted([row[name] for name in names] for row in rows if "eval_return" in row) == expected
    assert expected


def test_reports_evaluations_and_videos_reach_an_offline_run_that_a_resume_continues(wandb):
    for steps in (200, 400):
        run = train_serially(
            env=Lever, wandb="a-project", eval_every=1000, video_every=1000, total_steps=steps
        )
    rows = list(history(wandb))
    files = list(Path("run/wandb").glob("offline-run-*/run-*.wandb"))
    assert {file.name for file in files} == {f"run-{Path('run/wandb-id').read_text()}.wandb"}
    logged = b"".join(file.read_bytes() for file in files)
    for expected in ("a-project", "gae_lambda", repr(run.episode_return)):
        assert expected.encode() in logged
    assert_all_evaluations_are_in(rows)
    videos = {row["steps"]: row["video.path"] for row in rows if "video.path" in row}
    assert len(videos) == 2
    for steps, path in videos.items():
        copies = [copy.read_bytes() for copy in Path("run/wandb").glob(f"offline-run-*/files/{path}")]
        assert Path(f"run/videos/step-{steps}.gif").read_bytes() in copies


@pytest.mark.thorough
def test_evaluations_that_end_while_a_run_stops_or_only_after_a_resume_reach_it_too(wandb):
    class Stops(axiomrl.Callback):
        def on_report(self, run, metrics):
            if run.steps >= 96:
                wait_until(lambda: not list(Path("run/unevaluated").glob("*.pt")))
                signal.raise_signal(signal.SIGINT)

    settings = {"env": Lever, "wandb": "a-project", "eval_every": 32, "total_steps": 96, "run_dir": "run"}
    with pytest.raises(KeyboardInterrupt):
        axiomrl.train(**settings | SMALL, num_workers=1, callbacks=Stops())
    before = len(read_lines(Path("run/evaluations.jsonl")))
    train_serially(**settings)
    assert len(read_lines(Path("run/evaluations.jsonl"))) > before > 0
    assert_all_evaluations_are_in(list(history(wandb)))
