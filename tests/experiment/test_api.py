import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import axiomrl
from axiomrl.device.threads import torch_threads
from axiomrl.experiment.playing.evaluation import evaluate
from axiomrl.storage.checkpoints import open_checkpoint
from tests.running import checkpoint_steps, metrics_of, train_serially
from tests.task_envs import Wage

SCRIPT = """
import gymnasium as gym, torch, axiomrl
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    pass

class Net(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)

print("top level")
gym.register("Mine-v0", "__main__:Mine", max_episode_steps=20)
run = axiomrl.train(env="Mine-v0", encoder="__main__:Net", total_steps=3000, num_workers=2, device="cpu")
print(run.status, run.dir.parent.name)
"""


@pytest.mark.thorough
def test_a_script_needs_no_main_guard_and_may_define_its_own_env_and_network():
    Path("script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "top level\nfinished runs\n"


def test_a_run_folder_holds_what_the_interface_promises():
    config = axiomrl.Config(
        env="tests.toy_envs:Counting", serial=True, frame_skip=3, device="cpu", num_envs=2
    )
    run = axiomrl.train(
        config, total_steps="1e3", run_dir=Path("my rün"), wrappers="tests.toy_envs:doubled_reward"
    )
    last = metrics_of(run.dir)[-1]
    assert last["frames_per_second"] == pytest.approx(3 * last["steps_per_second"])
    assert (last["policy_lag"], last["info/age"], last["episode_length"]) == (0, 5, 5)
    assert json.loads((run.dir / "summary.json").read_text()) == {
        "format_version": 5,
        "learners": 1,
        "node_steps": {"local": run.steps},
        "status": "finished",
        "restarts": 0,
        **{name: last[name] for name in ("steps", "gradient_steps", "seconds", "episode_return")},
    }
    stored = yaml.safe_load((run.dir / "config.yaml").read_text())
    assert set(stored) == set(axiomrl.Config.model_fields) - {"config", "run_dir", "no_code", "trust_code"}
    assert (stored["inference"], stored["batch_size"], stored["vectorize"]) == ("local", 128, "loop")


def test_max_seconds_counts_this_starts_time():
    first = train_serially(total_steps=10**12, max_seconds=0.3)
    second = axiomrl.train(run_dir="run")
    assert (first.status, second.status) == ("finished", "finished")
    assert second.steps > first.steps > 0


def test_a_fault_in_serial_mode_saves_and_raises_with_the_envs_traceback():
    with pytest.raises(
        axiomrl.RunError, match=r'(?s)env 0 \(worker 0\).*raise RuntimeError\("the counter jammed'
    ):
        train_serially(env="tests.toy_envs:Counting", env_kwargs={"fail_at": 30})
    assert checkpoint_steps("run")[-1] > 0
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


def test_an_env_can_terminate_its_own_child_in_serial_mode():
    Path("open").mkdir()
    train_serially(env="tests.toy_envs:NotesClosing", env_kwargs={"folder": "open"}, total_steps=1)
    assert list(Path("open").iterdir()) == []


def interrupting(env):
    step, calls = env.step, iter(range(100, -1000, -1))
    env.step = lambda action: (next(calls) or os.kill(os.getpid(), signal.SIGINT), step(action))[1]
    return env


def test_ctrl_c_saves_and_then_interrupts_the_script():
    with pytest.raises(KeyboardInterrupt):
        train_serially(wrappers=f"{__name__}:interrupting", total_steps=10**9)
    assert json.loads(Path("run/summary.json").read_text())["steps"] == checkpoint_steps("run")[-1] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 100}, "multiple of --rollout, which is 8; try 96 or 104"),
        ({"algo": "ppo", "batch_size": 8}, "--num-envs x --rollout for ppo, which is 32; try 32"),
        ({"rnn": "gru", "minibatches": 5}, "4 whole trajectories, too few for --minibatches 5"),
        ({"device": "cuda:99"}, "use --device cpu"),
        ({"device": "cuda", "deterministic": True}, "on a CPU only"),
        ({"init_from": "nowhere"}, "is not a run"),
        ({"learning_rate": 1}, "unknown setting"),
        ({"run_dir": "/proc/none"}, "choose another --run-dir"),
    ],
)
def test_impossible_settings_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**settings)
    assert list(Path().iterdir()) == []


def test_an_agent_remembers_until_it_is_reset():
    agent = axiomrl.load(train_serially(env="Pendulum-v1", rnn="lstm").dir)
    observation = np.array([1, 0, 0.5])
    value, first, second = agent.value(observation), agent.act(observation), agent.act(observation)
    agent.reset()
    assert (agent.value(observation), agent.act(observation)) == (value, first) != (value, second)
    assert (type(value), first.dtype, first.shape) == (float, np.float32, (1,))
    with pytest.raises(ValueError, match=r"must have the shape \(3,\), not \(2,\)"):
        agent.act([1, 2])


def test_an_agent_takes_a_mask_and_needs_no_critic_keys_to_act():
    agent = axiomrl.load(train_serially(env="tests.toy_envs:Privileged", critic_keys="secret").dir, best=True)
    assert [agent.act({"public": [1, 0, 0]}, mask=mask, stochastic=True) for mask in np.eye(3)] == [0, 1, 2]
    with pytest.raises(ValueError, match="secret"):
        agent.value({"public": [1, 0, 0]})


def test_evaluation_gives_each_env_its_quota():
    played = evaluate(open_checkpoint(train_serially().dir), 40, stochastic=True)
    assert np.bincount([episode.env for episode in played]).tolist() == [3] * 8 + [2] * 8


class PaysThreads(Wage):
    def pay(self, action):
        return torch.get_num_threads()


def test_evaluate_plays_on_one_thread_and_leaves_the_callers_threads_alone():
    run = train_serially(env=PaysThreads, env_kwargs={"length": 1}, total_steps=1)
    with torch_threads(2):
        assert axiomrl.evaluate(run, 1)["mean_return"] == 1
        assert torch.get_num_threads() == 2
