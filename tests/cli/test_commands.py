import json
import os
import subprocess
from pathlib import Path

import pytest
from rich.console import Console

from axiomrl.cli.flags import parse_flags
from axiomrl.cli.view import panel
from axiomrl.config.settings import Config
from tests.running import BIN, ROOT, metrics_of, train_serially


def call(command, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [BIN / command, *arguments], capture_output=True, text=True, env=environment, **options
    )


def test_flags_as_people_type_them_and_only_those_given():
    typed = (
        "--num_workers=8 --total-steps 1e6 --batch-size 1_024 --hidden 3 4 "
        "--no-normalize-obs --serial --algo PPO"
    )
    assert parse_flags([*typed.split(), "--env-kwargs", '{"a": [1]}']).given() == {
        "num_workers": 8,
        "total_steps": 10**6,
        "batch_size": 1024,
        "hidden": (3, 4),
        "normalize_obs": False,
        "serial": True,
        "algo": "ppo",
        "env_kwargs": {"a": [1]},
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num-worker", "3"], "--num-workers"),
        (["--env-kwargs", "{a: 1}"], "env_kwargs cannot be"),
        (["--env", "CartPol-v1"], "Did you mean: `CartPole`"),
    ],
)
@pytest.mark.thorough_after(2)
def test_a_mistake_gives_a_short_message_and_exit_2(flags, message):
    result = call("axiomrl-run", *flags)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.thorough
def test_an_env_in_a_file_trains_and_is_evaluated_from_another_folder():
    Path("my énvs").mkdir()
    Path("my énvs/quiz.py").write_text(
        "from tests.probes import Quiz\nprint('chatter')\nmake = lambda: Quiz()"
    )
    flags = ["--env", "my énvs/quiz.py:make", "--total-steps", "4e4", "--run-dir", "a rün", "--device", "cpu"]
    trained = call("axiomrl-run", *flags)
    assert trained.returncode == 0, trained.stderr
    assert "Preset: default" in trained.stderr
    assert "steps/s" in trained.stdout and "\x1b" not in trained.stdout
    result = json.loads(call("axiomrl", "eval", ".", "--episodes", "20", "--json", cwd="a rün").stdout)
    assert (result["mean_return"], result["std_return"], result["episodes"]) == pytest.approx((1, 0, 20))


@pytest.mark.thorough
def test_eval_of_a_folder_that_is_no_run_gives_one_line():
    result = call("axiomrl", "eval", ".")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


@pytest.mark.thorough
def test_check_exits_1_on_a_fault_and_0_without():
    faulty = call(
        "axiomrl", "check", "tests.probes:Faulty", "--env-kwargs", '{"fault": "nan"}', "--steps", "2000"
    )
    assert (faulty.returncode, call("axiomrl", "check", "CartPole-v1").returncode) == (1, 0)
    assert "at step 2000, observation holds NaN" in faulty.stdout


@pytest.mark.thorough
def test_breakpoint_stops_inside_an_env_in_serial_mode_with_one_thread():
    commands = "p secret\np __import__('threading').active_count() * 1000\nquit\n"
    result = call("axiomrl-run", "--serial", "--env", "tests.toy_envs:Breakpoint", input=commands)
    assert "(Pdb) 42\n(Pdb) 1000\n" in result.stdout


def test_the_live_view_shows_the_run_and_takes_no_name_for_markup():
    metrics = metrics_of(train_serially().dir)[-1] | {
        "steps": 250,
        "steps_per_second": 10,
        "busy/learner": 0.37,
    }
    console = Console(width=100, record=True)
    console.print(panel(Config(env="[/bold]Odd-v0", total_steps=1000), metrics, 0))
    text = console.export_text()
    for part in (
        "[/bold]Odd-v0",
        "250 of 1,000 steps",
        "0:01:15 left",
        "10 steps/s",
        "policy lag",
        "37% busy",
    ):
        assert part in text
