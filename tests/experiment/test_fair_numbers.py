"""Evaluations play the real task in each way, and no number stands for what did not happen."""

import json
import logging
import time
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.storage import evaluations
from axiomrl.storage.folder import RunFolder, read_lines
from tests.commands import axiomrl_command
from tests.running import train_serially
from tests.toy_envs import Paid


class Corridor(gym.Env):
    """Sutton and Barto's example 13.1: its cells look alike, so only a policy that samples gets out."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, limit=40):
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        self.at = self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        self.at = max(0, self.at + (1 if (action == 1) != (self.at == 1) else -1))
        return np.zeros(1, np.float32), -1.0, self.at == 3, self.age == self.limit, {}


class Levels:
    """A simulator that pays its level for action 1, and 100 more once its own curriculum has moved on."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Corridor.observation_space, Corridor.action_space

    def __init__(self, num_envs):
        self.num_envs, self.level, self.common_step_counter = num_envs, 1.0, 0

    def reset(self, *, seed=None, options=None):
        return torch.zeros(self.num_envs, 1), {}

    def step(self, action):
        ends = torch.ones(self.num_envs, dtype=torch.bool)
        return self.reset()[0], ends * (self.level + 100.0 * (self.common_step_counter > 0)), ends, ~ends, {}


def test_the_better_way_of_acting_meets_the_target_and_both_are_shown(capsys):
    run = train_serially(env=Corridor, eval_every=64, target_return=-30, total_steps=5000)
    line = run.evaluations[0]
    assert run.steps < 200 and (line["stochastic"], line["greedy_return"]) == (True, -40)
    assert line["mean_return"] == line["sampled_return"] == -line["mean_length"]
    result = axiomrl.evaluate(run)
    assert result["mean_return"] == result["greedy_return"] == -40 < result["sampled_return"]
    assert axiomrl.evaluate(run, stochastic=True)["mean_return"] == result["sampled_return"]
    axiomrl_command("eval", "run")
    assert f"{result['sampled_return']:.2f} by sampling" in capsys.readouterr().out


def test_a_metric_can_name_one_way():
    (line,) = train_serially(env=Corridor, eval_every=1000, eval_metric="greedy_return").evaluations
    assert (line["stochastic"], line["mean_return"]) == (False, -40)


@pytest.mark.thorough
def test_an_export_says_that_sampling_was_better(capsys):
    train_serially(env=Corridor, eval_every=1000)
    axiomrl_command("export", "run", "--best", "--output", "policy.pt2")
    assert "better by sampling" in capsys.readouterr().out
    archive = zipfile.ZipFile("policy.pt2")
    (name,) = (name for name in archive.namelist() if name.endswith("axiomrl.json"))
    assert json.loads(archive.read(name))["evaluation"]["stochastic"] is True


def test_a_greedy_policy_that_never_ends_leaves_the_sampled_score(monkeypatch):
    monkeypatch.setattr("axiomrl.sampling.playing.LONGEST_EPISODE", 200)
    (line,) = train_serially(env=Corridor, env_kwargs={"limit": -1}, eval_every=1000).evaluations
    assert line["stochastic"] and "greedy_return" not in line


def test_exploration_is_not_scored():
    (line,) = train_serially(env=Paid, algo="pqn", eval_every=1000, total_steps=32).evaluations
    assert not line["stochastic"] and "sampled_return" not in line


def test_a_simulator_is_evaluated_at_its_own_level():
    class Easy(axiomrl.Callback):
        def on_start(self, run):
            run.set_env_attr("level", 9.0)

    run = train_serially(env=Levels, callbacks=Easy(), eval_every=64)
    assert {line["mean_return"] for line in run.evaluations} == {1}
    assert {line["episode_return"] for line in run.metrics} == {9}
    assert axiomrl.evaluate(run)["mean_return"] == 101


@pytest.mark.parametrize("serial", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_an_env_that_fails_costs_only_its_own_results(serial, caplog):
    envs = {"broken": {"breaks_on_step": True}, "rich": {"wage": 5}}
    run = train_serially(env=Paid, eval_every=1000, eval_envs=envs, serial=serial)
    (line,) = run.evaluations
    assert (line["mean_return"], line["broken/failed"], line["rich/mean_return"]) == (1, True, 5)
    assert "leaves out the env broken" in caplog.text and Path("run/checkpoints/best.pt").exists()


def test_an_evaluation_reads_and_writes_no_earlier_line(monkeypatch):
    folder, parsed = RunFolder("."), []
    monkeypatch.setattr(
        evaluations,
        "parsed_line",
        lambda line, parse=evaluations.parsed_line: parsed.append(line) or parse(line),
    )
    folder.evaluations.write_text('{"steps": 1, "mean_return": 1}\n{"steps": 2, "mea')
    record = evaluations.Evaluations(folder, [])
    for steps in (3, 4, 5):
        record.add({"steps": steps, "mean_return": steps})
        assert record.scores()[steps] == steps
    assert len(parsed) == 5 and [line["steps"] for line in read_lines(folder.evaluations)] == [1, 3, 4, 5]
    evaluations.Evaluations(folder, []).go_back_to(3)
    assert record.scores() == {1: 1, 3: 3}


def test_time_that_runs_out_before_the_first_update_is_a_failure(monkeypatch, caplog):
    class Slow(Paid):
        def step(self, action):
            time.sleep(0.01)
            return super().step(action)

    monkeypatch.setattr("axiomrl.runtime.runner.WAITING_LINE_SECONDS", 0)
    caplog.set_level(logging.INFO, "axiomrl")
    with pytest.raises(axiomrl.RunError, match=r"--max-seconds 0.3 ran out .* about \d+ of 4,000 steps"):
        train_serially(env=Slow, rollout=1000, max_seconds=0.3)
    assert "Collecting the first batch: about" in caplog.text


@pytest.mark.parametrize("hook", ["on_start", "on_report"])
def test_a_callback_cannot_replace_one_of_our_metrics(hook):
    callback = type("Logs", (axiomrl.Callback,), {hook: lambda self, run, *_: run.log(entropy=123)})
    with pytest.raises(ValueError, match="cannot log entropy"):
        train_serially(callbacks=callback())
    assert all(line["entropy"] < 1 for line in read_lines(Path("run/metrics.jsonl")))
