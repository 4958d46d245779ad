"""Times rsl_rl's PPO on the joints workload: python -m benchmarks.peers.time_rsl_rl REQUEST.

With `steps` in the request, it trains for that long instead, and prints its learning curve.
"""

import contextlib
import json
import time
from collections import deque
from statistics import fmean

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.joints import EPISODE_STEPS, JOINTS, Joints
from benchmarks.workload import Request, is_timed, print_rate


class Env(VecEnv):
    """Joints, behind rsl_rl's interface."""

    def __init__(self, count, device):
        self.inner, self.cfg, self.device = Joints(count, device), {}, device
        self.num_envs, self.num_actions, self.max_episode_length = count, JOINTS, EPISODE_STEPS
        self.episode_length_buf = self.inner.age
        self.observed = self.inner.reset()[0]

    def get_observations(self):
        return TensorDict({"policy": self.observed}, [self.num_envs])

    def step(self, actions):
        self.observed, reward, terminated, truncated, _ = self.inner.step(actions)
        return self.get_observations(), reward, terminated | truncated, {"time_outs": truncated}


class Scored(Env):
    """Also keeps the returns of the last 100 episodes."""

    def __init__(self, count, device):
        super().__init__(count, device)
        self.totals, self.returns = torch.zeros(count, device=device), deque(maxlen=100)

    def step(self, actions):
        _, reward, ended, _ = result = super().step(actions)
        self.totals += reward
        self.returns.extend(self.totals[ended].tolist())
        self.totals *= ~ended
        return result


class Timed(Exception):
    """Ends training, which a callback has no other way to do."""


def main():
    """Trains until the run is timed."""
    request = Request.from_argument()
    work, steps = request.work, request.steps
    marks, curve = [], []
    torch.manual_seed(request.seed)
    env = (Scored if steps else Env)(work.envs, request.device)

    def mark(runner, iteration, *_):
        marks.append((time.time(), iteration * work.batch))
        if steps and env.returns:
            curve.append((time.time(), len(marks) * work.batch, fmean(env.returns)))
        if len(marks) * work.batch >= steps if steps else is_timed(marks, request.seconds):
            raise Timed

    torch.backends.cuda.matmul.allow_tf32 = True  # as Isaac Lab's training script sets it
    model = {"class_name": "MLPModel", "hidden_dims": work.hidden, "activation": work.activation}
    model["obs_normalization"] = work.normalize
    passes = {"num_learning_epochs": work.epochs, "num_mini_batches": work.minibatches}
    settings = {
        "num_steps_per_env": work.rollout,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}},
        "critic": dict(model),
        "algorithm": {"class_name": "PPO", "entropy_coef": 0} | passes,
        "torch_compile_mode": None,
    }
    runner = OnPolicyRunner(env, settings, None, request.device)
    runner.iteration_callbacks.append(mark)
    with contextlib.suppress(Timed):
        runner.learn(10**9)
    if steps:
        print(json.dumps({"curve": curve}))
    else:
        print_rate(marks)


if __name__ == "__main__":
    main()
