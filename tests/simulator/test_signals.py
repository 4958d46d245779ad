"""An env that replaces the handlers of stop signals costs no checkpoint."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXCPU

import pytest

from axiomrl.shared.stop_signals import handling
from tests.running import PATIENCE, ROOT, checkpoint_steps, train_serially
from tests.signalled import libc
from tests.simulators import NoFinal

ENDLESS = {"num_envs": 4, "rollout": 8, "total_steps": 10**12, "num_workers": 1}
SCRIPT = "import axiomrl, json, sys; axiomrl.train(**json.loads(sys.argv[1]), run_dir='run', device='cpu')"


def settings_of(env, when, how, number, to, monkeypatch):
    monkeypatch.setenv("TAKEN_AT_IMPORT", how if when == "import" else "")
    plan = {"when": when, "how": how, "number": int(number), "to": to}
    return ENDLESS | {"env": f"tests.signalled:{env}", "env_kwargs": plan}


def assert_it_was_saved():
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["status"] == "interrupted" and checkpoint_steps("run")[-1] == summary["steps"] > 0


@pytest.mark.parametrize(
    ("env", "serial", "when", "how", "number", "to"),
    [
        ("Simulator", False, "construction", "python", SIGTERM, "all"),
        ("Simulator", True, "step", "c", SIGINT, "runner"),
        ("Simulator", False, "import", "c", SIGINT, "all"),
        ("Simulator", False, "construction", "c", SIGXCPU, "all"),
        ("Simulator", False, "reset", "c", SIGUSR1, "all"),
        ("Simulator", False, "step", "c", SIGTERM, "all"),
        ("Simulator", False, "every step", "python", SIGHUP, "all"),
        ("Simulator", False, "import", "python", SIGTERM, "runner"),
        ("Simulator", False, "import", "c", SIGINT, "group"),
        ("Simulator", True, "import", "c", SIGTERM, "group"),
        ("Simulator", True, "construction", "python", SIGTERM, "runner"),
        ("Simulator", True, "reset", "python", SIGUSR1, "group"),
        ("Simulator", True, "every step", "python", SIGXCPU, "runner"),
        ("Simulator", True, "step", "ignoring", SIGTERM, "runner"),
        ("Simulator", True, "step", "blocking", SIGTERM, "runner"),
        ("Single", True, "construction", "c", SIGTERM, "runner"),
        ("Single", True, "step", "c", SIGINT, "group"),
        ("Single", True, "reset", "python", SIGHUP, "runner"),
        ("Single", False, "construction", "python", SIGTERM, "all"),
    ],
)
@pytest.mark.thorough
def test_the_command_saves(env, serial, when, how, number, to, launch, monkeypatch):
    settings = settings_of(env, when, how, number, to, monkeypatch) | {"serial": serial}
    if env == "Single" and not serial:  # or workers could be ahead of the learner's first update
        settings["algo"] = "ppo"
    Path("settings.yaml").write_text(json.dumps(settings))
    run = launch("--config", "settings.yaml")
    assert run.wait() == 128 + number, run.output
    assert_it_was_saved()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("serial", "when", "how", "to"),
    [(True, "reset", "python", "runner"), (True, "step", "c", "group"), (False, "construction", "c", "all")],
)
def test_a_script_saves_and_then_ends_by_the_signal(serial, when, how, to, monkeypatch):
    settings = settings_of("Simulator", when, how, SIGTERM, to, monkeypatch) | {"serial": serial}
    command, environment = [sys.executable, "-c", SCRIPT, json.dumps(settings)], {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=os.environ | environment, start_new_session=True, timeout=PATIENCE)
    assert done.returncode == -SIGTERM
    assert_it_was_saved()


@pytest.mark.parametrize("how", ["python", "c"])
def test_a_run_in_this_process_stops_and_then_passes_the_signal_on(how):
    heard = []

    class Deaf(NoFinal):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 20:
                signal.signal(SIGUSR1, signal.SIG_IGN) if how == "python" else libc.sigignore(SIGUSR1)
            if self.steps == 21:
                signal.raise_signal(SIGUSR1)
            return super().step(action)

    with handling([SIGUSR1], lambda number, _: heard.append(number)):
        train_serially(env=Deaf, total_steps=640)
    assert heard == [SIGUSR1]
    assert_it_was_saved()


def exit_by_own_handler():
    signal.signal(SIGTERM, lambda *_: os._exit(7))
    signal.raise_signal(SIGTERM)


def test_other_signals_an_envs_own_child_and_the_time_after_a_run_are_left_alone():
    seen = []

    class Busy(NoFinal):
        def reset(self, **options):
            earlier = signal.signal(signal.SIGUSR2, lambda *_: seen.append("own signal"))
            signal.raise_signal(signal.SIGUSR2)
            signal.signal(signal.SIGUSR2, earlier)
            (child := multiprocessing.get_context("fork").Process(target=exit_by_own_handler)).start()
            child.join()
            seen.append(child.exitcode)
            return super().reset(**options)

    before = signal.getsignal(SIGTERM)
    train_serially(env=Busy)
    assert seen == ["own signal", 7] * 2  # as its spaces are read, and as training starts
    assert signal.signal(SIGTERM, print) == before and signal.signal(SIGTERM, before) is print
