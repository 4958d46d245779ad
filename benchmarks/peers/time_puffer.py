"""Times PufferLib 3.0, which normalises nothing: python -m benchmarks.peers.time_puffer REQUEST."""

import contextlib
import io
import os
import sys
import time
import traceback
import warnings

import pufferlib
import pufferlib.models
import pufferlib.vector
import torch
from pufferlib import pufferl
from torch import nn

from benchmarks.peers.envs import batch_of
from benchmarks.workload import RNN_SIZE, Request, is_timed, print_rate


class Group(pufferlib.PufferEnv):
    """Many envs as one native env, which skips PufferLib's per-env emulation."""

    def __init__(self, request, count, buf=None, seed=0):
        self.inner, self.num_agents = batch_of(request, count), count
        self.agents_per_batch = count  # which its LSTM needs
        self.single_observation_space = self.inner.observation_space
        self.single_action_space = self.inner.action_space
        super().__init__(buf)

    def reset(self, seed=None):
        self.observations[:] = self.inner.reset()
        return self.observations, []

    def step(self, actions):
        self.observations[:], self.rewards[:], self.terminals[:] = self.inner.step(actions)
        return self.observations, self.rewards, self.terminals, self.truncations, []

    def close(self):
        pass


class Policy(nn.Module):
    """The workload's network, in the two halves that PufferLib puts its LSTM between."""

    def __init__(self, work, observations, actions):
        super().__init__()
        self.pixels, self.is_continuous = work.kind == "atari", not hasattr(actions, "n")
        size = actions.shape[0] if self.is_continuous else int(actions.n)
        self.trunk = nn.Sequential(
            nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(),
            nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(),
        ) if self.pixels else nn.Sequential(
            nn.Linear(observations.shape[0], work.hidden[0]), nn.Tanh(), nn.Linear(*work.hidden), nn.Tanh()
        )  # fmt: skip
        self.head = nn.Linear(512 if self.pixels else RNN_SIZE if work.rnn else work.hidden[1], size + 1)
        self.log_std = nn.Parameter(torch.zeros(size))

    def encode_observations(self, obs, state=None):
        return self.trunk(obs / 255 if self.pixels else obs)

    def decode_actions(self, hidden):
        out = self.head(hidden)
        mean, value = out[:, :-1], out[:, -1:]
        return torch.distributions.Normal(mean, self.log_std.exp()) if self.is_continuous else mean, value

    def forward(self, obs, state=None):
        return self.decode_actions(self.encode_observations(obs))

    forward_eval = forward


def make_envs(request):
    if not request.workers:
        return pufferlib.vector.make(Group, env_args=[request, request.work.envs])
    return pufferlib.vector.make(
        Group, env_args=[request, request.work.envs // request.workers], backend="Multiprocessing",
        num_envs=request.workers, num_workers=request.workers, batch_size=request.workers // 2, overwork=True,
    )  # fmt: skip


def main():
    """Trains until the run is timed."""
    request = Request.from_argument()
    work = request.work
    del sys.argv[1:]  # its config reads them
    warnings.simplefilter("ignore")
    torch.set_num_threads(request.torch_threads)
    # It takes nvcc on the PATH to mean that its CUDA kernel was built, which need not be so.
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key("pufferlib::compute_puff_advantage", "CUDA")
    pufferl.ADVANTAGE_CUDA = has_kernel
    envs = make_envs(request)
    config = pufferl.load_config("default")["train"] | dict(
        env=work.env, device=request.device, optimizer="adam", learning_rate=3e-4, use_rnn=bool(work.rnn),
        bptt_horizon=work.rollout, minibatch_size=work.batch // work.minibatches, max_minibatch_size=10**6,
        update_epochs=work.epochs, total_timesteps=10**10, data_dir="train",
    )  # fmt: skip
    marks = []
    with contextlib.redirect_stdout(io.StringIO()):
        policy = Policy(work, envs.single_observation_space, envs.single_action_space)
        if work.rnn:
            policy = pufferlib.models.LSTMWrapper(envs.driver_env, policy, work.hidden[1], RNN_SIZE)
        trainer = pufferl.PuffeRL(config, envs, policy.to(request.device))
        while not is_timed(marks, request.seconds):
            trainer.evaluate()
            trainer.train()
            marks.append((time.time(), trainer.global_step))
    lacks_kernel = request.device != "cpu" and not has_kernel
    print_rate(marks, **{"note": "built without its CUDA kernel"} if lacks_kernel else {})
    envs.close()


if __name__ == "__main__":
    # Its monitor thread would keep the process alive, even after an error.
    try:
        main()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
