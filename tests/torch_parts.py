"""What a user who writes torch might plug in."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import torch
from gymnasium import spaces
from torch import nn

from axiomrl.models import Core
from axiomrl.runtime.processes.watchdog import STALL_SECONDS


class TensorQuiz:
    """One question an episode, batched in tensors, with same-step autoreset and no final observation."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.cues = torch.randint(3, (self.num_envs,))
        return torch.eye(3)[self.cues], {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        reward, ended = (actions == self.cues).float(), torch.ones(self.num_envs, dtype=torch.bool)
        return self.reset()[0], reward, ended, ~ended, {"right": reward}


class TinyEncoder(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 7), nn.BatchNorm1d(7), nn.ReLU())


class PairEncoder(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layer = nn.Linear(sum(shape[0] for shape in shapes.values()), 5)

    def forward(self, parts):
        return self.layer(torch.cat(list(parts.values()), 1))


class PoisonsGradients(nn.Linear):
    """Acts well, but every backward pass gives NaN."""

    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, values):
        features = super().forward(values)
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient * torch.nan)
        return features


class FailsToLearn(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, values):
        if torch.is_grad_enabled():
            raise ArithmeticError("this network will not learn")
        return super().forward(values)


class CrashesInCapture(nn.Linear):
    capturable = True

    def __init__(self, shape):
        super().__init__(shape[0], 16)

    def forward(self, values):
        if values.is_cuda and torch.cuda.is_current_stream_capturing():
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(values)


class Spins(nn.Linear):
    """Spins, as a wait for a hung GPU does, in the process that finds a file named for what it is doing."""

    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, values):
        with suppress(FileNotFoundError):
            Path("learning" if self.weight.requires_grad else "acting").unlink()
            while True:
                pass
        return super().forward(values)


class SlowAtFirst(nn.Linear):
    """Its first gradient waits for longer than a stall takes, and uses no CPU meanwhile."""

    def __init__(self, shape):
        super().__init__(shape[0], 4)
        self.seconds = STALL_SECONDS + 3

    def forward(self, values):
        if torch.is_grad_enabled():
            time.sleep(self.seconds)
            self.seconds = 0
        return super().forward(values)


class Elman(Core):
    """The plainest recurrent core."""

    capturable = True

    def __init__(self, features, size):
        super().__init__()
        self.layer, self.state_size = nn.Linear(features + size, size), size

    def forward(self, features, state):
        hidden = self.layer(torch.cat([features, state], 1)).tanh()
        return hidden, hidden
