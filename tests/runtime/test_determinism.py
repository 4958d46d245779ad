import shutil
from pathlib import Path

import pytest
import torch

import axiomrl
from tests.running import metrics_of, weights_of

SETTINGS = {
    "env": "tests.toy_envs:UsesGlobalRandom",
    "deterministic": True,
    "seed": 3,
    "total_steps": 2000,
    "minibatches": 2,
    "num_workers": 5,
    "num_envs": 12,
    "rollout": 8,
    "rnn": "gru",
    "rnn_size": 8,
}


def weights(name, **settings):
    axiomrl.train(**SETTINGS | settings, run_dir=name)
    return weights_of(name)


@pytest.mark.thorough
def test_processes_and_serial_mode_give_the_same_bits_one_version_behind():
    serial = weights("serial", serial=True)
    assert torch.equal(weights("central", inference="central"), serial)
    assert torch.equal(weights("local", inference="local"), serial)
    assert not torch.equal(weights("other seed", serial=True, seed=4), serial)
    assert {line["max_policy_lag"] for line in metrics_of("central")} == {1}


def test_a_runs_config_replays_it_in_serial_mode_with_the_same_distinct_global_seeds():
    def take_first_draws():
        draws = {file.read_text() for file in Path("draws").iterdir()}
        shutil.rmtree("draws")
        return draws

    Path("draws").mkdir()
    # At this batch size, slots span batches.
    first = weights("first", batch_size=40, total_steps=1000, env_kwargs={"folder": "draws"})
    in_processes = take_first_draws()
    Path("draws").mkdir()
    axiomrl.train("first/config.yaml", serial=True, run_dir="replay")
    assert torch.equal(weights_of("replay"), first)
    shared = in_processes & take_first_draws()  # all but the env that was made to read the spaces
    assert len({number for draws in shared for number in draws.split()}) == 2 * 12
