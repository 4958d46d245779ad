"""A simulator's rollouts stay on the device, and acting on them is one graph."""

import pytest
import torch
from gymnasium.vector import AutoresetMode

from axiomrl.envs.layout import Layout
from axiomrl.envs.policy_map import PolicyMap
from axiomrl.simulator.acting import Acting
from axiomrl.simulator.calls import Calls
from axiomrl.simulator.final_rows import with_final_rows
from axiomrl.simulator.rollouts import Meters, Rollouts
from tests.batches import make_policy
from tests.device.test_dispatch import Host, launches  # noqa: F401
from tests.running import train_serially, weights_of
from tests.simulators import Scripted, UnlikeAgents


class Unwatched(Scripted):
    """Keeps its own operations out of the count."""

    def step(self, action):
        assert action.is_meta
        before = self.host.operations
        result = super().step(action)
        self.host.operations = before
        return result


@pytest.mark.parametrize(("rnn", "operations"), [("none", 16), ("gru", 19)])
def test_a_step_is_one_graph_and_a_few_operations_and_never_waits(rnn, operations, launches):  # noqa: F811
    """The meta device has no values, so anything that would wait for one raises."""
    env = Unwatched(8, "meta")
    spaces = {"observations": env.single_observation_space, "actions": env.single_action_space}
    policy = make_policy(rnn=rnn, **spaces).to("meta")
    acting = Acting(PolicyMap.single(Layout.of(*spaces.values(), {})), [policy], 8, cuda_graphs=None)
    rollouts = Rollouts(env, AutoresetMode.SAME_STEP, acting, 16, Calls(), Meters())
    rollouts.reset(0)
    for _ in range(2):
        launches.clear()
        with Host() as env.host:
            assert rollouts.collect(should_pause=lambda: True) is None
    assert (env.host.operations, env.host.waits, len(launches)) == (operations, 0, 1)
    flags = rollouts.ended[1:]
    assert rollouts.episodes.add(torch.zeros(16, 8, 1, device="meta"), flags, flags).returns.is_meta
    fields = rollouts.fields | {"terminated": rollouts.terminated}
    assert with_final_rows(fields, flags, flags.long(), 4, False)["observation"].shape == (21, 8, 3)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": Scripted, "rnn": "lstm"},
        {"env": Scripted, "algo": "dqn", "learning_starts": 0, "batch_size": 8, "replay_ratio": 0.1},
        {"env": UnlikeAgents, "algo": "mappo"},
    ],
)
def test_a_run_on_a_simulator_learns_the_same_as_graphs_and_eagerly(settings, device, caplog):
    settings = settings | {
        "device": device,
        "precision": "fp32",
        "hidden": 8,
        "minibatches": 2,
        "total_steps": 96,
    }
    train_serially(**settings, run_dir="graphed")
    assert "without CUDA graphs" not in caplog.text and weights_of("graphed").isfinite().all()
    if (
        device == "cpu" and "algo" not in settings
    ):  # a GPU's graphs, and replay's blocks, draw in another order
        train_serially(**settings, cuda_graphs=False, run_dir="eager")
        torch.testing.assert_close(weights_of("graphed"), weights_of("eager"), atol=1e-4, rtol=1e-4)
