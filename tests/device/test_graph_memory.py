"""Graphs' memory stays bounded, however long a run goes on."""

import gc
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from axiomrl.device.graphs import Graphed
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.trainer import Trainer
from axiomrl.sources.trajectories import SpareRows
from tests.batches import acted_batch, make_algorithm, make_policy
from tests.running import train_serially


@pytest.fixture
def no_collector():
    """What is freed must not depend on when the collector happens to run."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.gpu
@pytest.mark.parametrize(("algo", "graphs"), [("a2c", 1), ("dqn", 2)])
def test_a_member_that_is_replaced_frees_its_graphs_at_once(simulated, no_collector, algo, graphs):
    small = {"hidden": 4, "epochs": 1, "minibatches": 1}
    if algo == "dqn":
        small |= {"batch_size": 4, "learning_starts": 0, "replay_ratio": 0.25, "replay_size": 100}
    members = [make_algorithm(algo, device="cuda", **small) for _ in range(2)]
    trainer = Trainer(replace(PolicyMap.single(make_policy().layout), members=2), members)
    batch = acted_batch(make_policy(), rollout=2, columns=4, ending=0)
    batch |= {"column": torch.arange(4)[None], "version": torch.zeros(3, 4)}
    batch = {name: values.cuda() for name, values in batch.items()}
    before = simulated.live_graphs
    for _ in range(2):
        for _ in range(2):
            trainer.review(trainer.update(batch, 0, bool))
        assert simulated.live_graphs - before == 2 * graphs
        trainer.copy(0, 1, {"lr": 1e-4}, version=0)
        assert simulated.live_graphs - before == graphs


@pytest.mark.gpu
def test_inputs_of_a_new_shape_replace_the_graph(simulated, no_collector):
    graphed = Graphed(lambda values: (values + 1).sum(), "it", torch.device("cuda"), True)
    graphs_before, bytes_before = simulated.live_graphs, simulated.used_bytes
    for size in (1000, 2000, 3000, 1000):
        assert graphed(torch.ones(size, device="cuda")).item() == 2 * size
    assert simulated.live_graphs - graphs_before == 1
    assert simulated.used_bytes - bytes_before == 4 * (1000 + 1000 + 1)  # its input, a sum's, and its result


@pytest.mark.gpu
def test_the_graphs_of_one_function_share_their_memory(simulated, no_collector):
    values = torch.ones(1000, device="cuda")
    graphed = Graphed(lambda _, rows: (values[:rows] + 1).sum(), "it", values.device, True)
    before = simulated.used_bytes
    assert [graphed((), rows).item() for rows in (250, 500, 1000, 250)] == [500, 1000, 2000, 500]
    assert simulated.used_bytes - before == 4 * (1000 + 3)  # the largest one's, and the three results


class Falling:
    """A robot that falls less and less often, so that its batches need fewer and fewer final rows."""

    metadata = {"autoreset_mode": "SameStep"}
    single_observation_space = spaces.Box(-np.inf, np.inf, (48,))
    single_action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs, device, steps_per_stage):
        self.num_envs, self._device = num_envs, device
        self._steps, self._steps_per_stage = 0, steps_per_stage

    def reset(self, *, seed=None, options=None):
        return torch.randn(self.num_envs, 48, device=self._device), {}

    def step(self, action):
        episode_length = [1, 3, 8, 10**6][min(3, self._steps // self._steps_per_stage)]
        self._steps += 1
        fell = torch.full((self.num_envs,), self._steps % episode_length == 0, device=self._device)
        return self.reset()[0], -action.square().mean(1), fell, torch.zeros_like(fell), {}


@pytest.mark.gpu
def test_a_simulators_batch_sizes_keep_one_graph_and_little_more_memory_than_eager(simulated):
    settings = {"env": Falling, "env_kwargs": {"steps_per_stage": 24}, "num_envs": 64, "rollout": 24}
    settings |= {"total_steps": 4 * 24 * 64, "hidden": 32, "epochs": 1, "minibatches": 1, "device": "cuda"}
    peaks = {}
    for cuda_graphs in (False, True):
        gc.collect()
        before = simulated.live_graphs
        with simulated.counting() as counted:
            train_serially(**settings, cuda_graphs=cuda_graphs, run_dir=f"run-{cuda_graphs}")
        peaks[cuda_graphs] = counted.peak_bytes
    assert counted.captures == 2 and simulated.live_graphs - before <= 2  # for acting, and for the update
    assert peaks[True] < 1.5 * peaks[False]


@pytest.mark.parametrize("period", [2, 17, 40, 1000])
def test_spare_rows_always_suffice_and_seldom_change(period):
    spare_rows = SpareRows(most=24)
    needs = [20 if batch % period == 0 else 1 for batch in range(20_000)]
    given = np.array([spare_rows.for_batch(needed) for needed in needs])
    assert (needs <= given).all() and given.max() == 24
    assert np.count_nonzero(np.diff(given)) <= 2 * math.log2(len(needs))


def test_spare_rows_shrink_once_episodes_have_grown_long():
    spare_rows = SpareRows(most=24)
    given = [spare_rows.for_batch(needed) for needed in [20] * 5 + [3] * 50 + [0] * 100]
    assert (given[0], given[50], given[-1]) == (24, 4, 1)
