"""Envs that take the stop signals for themselves, as Isaac Lab does, and then end the process at once."""

import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path
from signal import signal as set_handler

import gymnasium as gym
import psutil

from tests.simulators import NoFinal

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGXCPU)
TAKEN_AT, SENT_AT = 20, 21  # steps; by then two batches are learned, and no checkpoint has them
libc = ctypes.CDLL(None)


def take_signals(how):
    for number in SIGNALS:
        if how == "python":
            set_handler(number, lambda *_: os._exit(0))
        elif how == "c":
            libc.signal(number, libc._exit)
        elif how == "ignoring":
            libc.signal(number, ctypes.c_void_p(1))
    if how == "blocking":
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)


def send(number, to):
    """The runner leads the session, as the tests start it. A scheduler signals every process of a job."""
    runner = psutil.Process(os.getsid(0))
    if to == "group":
        os.killpg(runner.pid, number)
    for process in {"runner": [runner], "all": [runner, *runner.children(recursive=True)]}.get(to, []):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Taking:
    """Takes the signals `when` it is told to, and later has the run sent one."""

    def take_signals(self, when, how, number, to):
        self.when, self.how, self.stop, self.steps = when, how, (number, to), 0
        self.at("construction")

    def at(self, moment):
        if moment == self.when:
            take_signals(self.how)

    def reset(self, **options):
        self.at("reset")
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        self.at("step" if self.steps == TAKEN_AT else "every step")
        if self.steps == SENT_AT and not Path("sent").exists():
            Path("sent").touch()
            send(*self.stop)
        return super().step(action)


class Simulator(Taking, NoFinal):
    def __init__(self, num_envs, **plan):
        super().__init__(num_envs)
        self.take_signals(**plan)


class Single(Taking, gym.Wrapper):
    def __init__(self, **plan):
        super().__init__(gym.make("Pendulum-v1"))
        self.take_signals(**plan)


take_signals(os.environ.get("TAKEN_AT_IMPORT"))
