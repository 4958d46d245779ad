"""Runs the real commands, and finds their processes."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

import axiomrl
from benchmarks.cluster.isolation import PREFIX
from benchmarks.common import python_path

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
PATIENCE = 120  # seconds; generous, since only a failing test waits this long
SMALL = {"num_envs": 4, "rollout": 8, "device": "cpu"}


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)
    return result


def isolated(*command):
    """In a network namespace with no way out, as all that starts Ray must be."""
    if (trial := subprocess.run([*PREFIX, "true"], capture_output=True, text=True, check=False)).returncode:
        pytest.skip(
            f"Ray runs only in a network namespace with no way out, and none can be made: {trial.stderr}"
        )
    return [*PREFIX, *command]


def train_serially(**settings):
    return axiomrl.train(**{"serial": True, "run_dir": "run", "total_steps": 200} | SMALL | settings)


def metrics_of(run_dir):
    file = Path(run_dir) / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def checkpoint_steps(run_dir):
    return sorted(int(path.stem.split("-")[1]) for path in Path(run_dir).glob("checkpoints/step-*.pt"))


def latest_checkpoint(run_dir):
    return torch.load(
        Path(run_dir) / f"checkpoints/step-{checkpoint_steps(run_dir)[-1]}.pt", weights_only=True
    )


def weights_of(run_dir):
    return torch.cat(
        [each.flatten() for each in latest_checkpoint(run_dir)["algorithms"][0]["policy"].values()]
    )


class Launched:
    def __init__(self, flags, folder, prefix):
        self.dir, self._mark = folder / "run", uuid.uuid4().hex
        self._log = folder / f"{self._mark}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, BIN / "axiomrl-run", "--run-dir", self.dir, "--device", "cpu", *map(str, flags)],
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONPATH": python_path(), "TEST_MARK": self._mark},
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    @property
    def summary(self):
        return json.loads((self.dir / "summary.json").read_text())

    @property
    def steps(self):
        return max((line["steps"] for line in metrics_of(self.dir)), default=0)

    def wait(self):
        return self.process.wait(PATIENCE)

    def wait_for_progress(self):
        before = self.steps
        wait_until(lambda: self.steps > before or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    def wait_for_output(self, text, times=1):
        wait_until(lambda: self.output.count(text) >= times or self.process.poll() is not None)
        assert self.output.count(text) >= times, self.output

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        assert self.wait() == 130, self.output

    def processes(self):
        """Every living process that descends from this run, even if it has lost its parent."""
        found = psutil.process_iter(["environ", "status"])
        marked = [each for each in found if (each.info["environ"] or {}).get("TEST_MARK") == self._mark]
        return [each for each in marked if each.info["status"] != psutil.STATUS_ZOMBIE]

    def child(self, role):
        """By the name that top shows: learner, inference, forks, or w0, w1, ..."""
        name = f"axiomrl-{role}"[:15]
        return next(
            each for each in self.processes() if Path(f"/proc/{each.pid}/comm").read_text() == name + "\n"
        )


class Launcher:
    def __init__(self, folder):
        self._folder, self._launched = folder, []

    def __call__(self, *flags, prefix=()):
        self._launched.append(Launched(flags, self._folder, prefix))
        return self._launched[-1]

    def kill_leftovers(self):
        for launched in self._launched:
            for process in launched.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            launched.process.wait()
