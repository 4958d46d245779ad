"""A simulator's rollouts stay on the device, and acting on them is one graph."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from gymnasium.vector import AutoresetMode

from axiomrl.device.cuda import is_simulated
from axiomrl.device.precision import HAS_NEW_SWITCHES
from axiomrl.envs.adapters.agents import Teamwork
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.team import Team
from axiomrl.simulator.arrays import copy_checked
from axiomrl.simulator.calls import Calls
from axiomrl.simulator.envs import SimulatorEnvs
from axiomrl.simulator.rollouts import Rollouts
from tests.batches import make_policy
from tests.running import train_serially, weights_of
from tests.simulators import Scripted, UnlikeAgents

pytestmark = pytest.mark.gpu
SHORT = {"hidden": 8, "epochs": 1, "minibatches": 2, "total_steps": 96}


class Unwatched(Scripted):
    """Counts its own kernels and waits, so that they can be left out."""

    def step(self, action):
        assert action.is_cuda
        with self.simulated.counting() as self.counted:
            return super().step(action)


@pytest.mark.parametrize(("rnn", "kernels"), [("none", 14), ("gru", 14)])
def test_a_step_is_one_graph_and_a_few_kernels_and_never_waits(rnn, kernels, simulated):
    env = Unwatched(8, "cuda")
    env.simulated = simulated
    spaces = {"observations": env.single_observation_space, "actions": env.single_action_space}
    policy = make_policy(rnn=rnn, **spaces).cuda()
    policy_map = PolicyMap.single(Layout.of(*spaces.values(), {}))
    source = SimpleNamespace(
        policy_map=policy_map,
        autoreset=AutoresetMode.SAME_STEP,
        finite_horizon=False,
        maker=SimpleNamespace(summed=()),
    )
    team = Team(policy_map, [policy], 8, cuda_graphs=None)
    envs = SimulatorEnvs(env, source, 8, 0, team.device, Calls())
    rollouts = Rollouts(envs, team, 16, Teamwork(), nullcontext(), nullcontext())
    rollouts.restart()
    for _ in range(2):
        with simulated.counting() as step:
            assert rollouts.collect(should_pause=lambda: True) is None
    assert (step.kernels - env.counted.kernels, step.waits - env.counted.waits) == (kernels, 0)
    assert step.replays == 1
    with simulated.counting() as afterwards:
        envs.book.close()
    assert afterwards.waits == 1


class JaxArray:
    """As JAX does, it hands its memory to other work, on a stream of its own, as soon as it is dropped."""

    def __init__(self, memory):
        self.memory = memory

    def __del__(self):
        with torch.cuda.stream(torch.cuda.Stream()):
            self.memory.zero_()


def test_a_jax_array_is_kept_until_its_copy_has_run_and_no_longer(simulated, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(Array=JaxArray))
    monkeypatch.setattr(torch, "from_dlpack", lambda array: array.memory)
    memories = [torch.full((4,), step, device="cuda") for step in range(1, 9)]
    rows = torch.zeros(8, 4, device="cuda")
    torch.cuda.synchronize()
    with simulated.counting() as counted:
        for row, memory in zip(rows, memories, strict=True):
            copy_checked(row, JaxArray(memory), "the observation")
    torch.cuda.synchronize()
    assert counted.waits == 0 and rows[:, 0].tolist() == list(range(1, 9))
    assert not torch.stack(memories[:4]).any()


class SetsTf32(Scripted):
    """As mjlab does when it is built. It notes what it finds at each step."""

    found = set()

    def __init__(self, num_envs, device):
        super().__init__(num_envs, device)
        torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.fp32_precision = "tf32"

    def step(self, action):
        self.found.add((torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32))
        return super().step(action)


@pytest.mark.skipif(not HAS_NEW_SWITCHES, reason="this torch has no fp32_precision")
def test_a_run_has_its_own_precision_whatever_its_simulator_has_set():
    train_serially(env=SetsTf32, device="cuda", precision="fp32", cuda_graphs=False, **SHORT)
    assert SetsTf32.found == {(False, False)}


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    "settings",
    [
        {"env": Scripted, "rnn": "lstm"},
        {"env": Scripted, "algo": "dqn", "learning_starts": 0, "batch_size": 8, "replay_ratio": 0.1},
        {"env": UnlikeAgents, "algo": "mappo"},
    ],
)
def test_a_run_on_a_simulator_learns_the_same_as_graphs_and_eagerly(settings):
    settings = settings | SHORT | {"device": "cuda", "precision": "fp32"}
    train_serially(**settings, cuda_graphs=True, run_dir="graphed")
    assert weights_of("graphed").isfinite().all()
    if (
        is_simulated() and "algo" not in settings
    ):  # a GPU's graphs, and replay's blocks, draw in another order
        train_serially(**settings, cuda_graphs=False, run_dir="eager")
        torch.testing.assert_close(weights_of("graphed"), weights_of("eager"), atol=1e-4, rtol=1e-4)
