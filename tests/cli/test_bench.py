import json
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

import axiomrl
from axiomrl.cli.flags import as_flags, parse_flags
from axiomrl.config.settings import Config
from tests.running import BIN, ROOT, SMALL


@pytest.mark.thorough
def test_bench_blames_a_slow_env_and_gives_a_command_with_the_same_learning_settings(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    asked = ["--env", "tests.toy_envs:Sleepy", "--num-envs", "4", "--rollout", "16", "--run-dir", "my run"]
    asked += ["--minibatches", "1", "--epochs", "1", "--device", "cpu", "--env-kwargs", '{"seconds": 0.01}']
    found = json.loads(
        subprocess.check_output([BIN / "axiomrl", "bench", *asked, "--seconds", "1", "--json"])
    )
    assert found["bottleneck"] == "workers"
    assert found["alone"]["workers"] <= 150  # each step sleeps for 10 ms, though resets do not
    assert 0 < found["steps_per_second"] == found["frames_per_second"]
    program, *flags = shlex.split(found["command"])
    assert program == "axiomrl-run"
    assert parse_flags(flags) == parse_flags(asked).replace(**found["trials"][0]["placement"])
    assert not Path("my run").exists()


def test_settings_survive_the_way_through_flags():
    config = Config(env_kwargs={"name": "it's $HOME"}, hidden=[3, 4], normalize_obs=False, run_dir="-x y")
    assert parse_flags(shlex.split(shlex.join(as_flags(config.given())))) == config


@pytest.mark.thorough
def test_a_profile_has_a_track_of_spans_for_every_process():
    run = axiomrl.train(**SMALL, num_workers=2, inference_workers=2, profile=True, total_steps=500)
    events = json.loads((run.dir / "profile.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert sorted(names.values()) == ["inference 0", "inference 1", "learner", "worker 0", "worker 1"]
    for pid in names:
        spans = [event for event in events if event["ph"] == "X" and event["pid"] == pid]
        assert len(spans) > 10
        assert all(one["ts"] + one["dur"] <= later["ts"] + 0.01 for one, later in pairwise(spans))
