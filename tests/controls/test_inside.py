"""Batches, distributions and values, from an agent and from its exports."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import axiomrl
from tests.commands import axiomrl_command
from tests.controls.envs import CLOCK, COINS
from tests.running import ROOT, train_serially


def test_each_row_of_a_batch_is_an_agent_of_its_own():
    run = train_serially(env="Pendulum-v1", rnn="lstm")
    together, alone = axiomrl.load(run), [axiomrl.load(run) for _ in range(3)]
    for step, seen in enumerate(np.random.default_rng(0).normal(size=(6, 3, 3))):
        if step == 3:
            together.reset(torch.tensor([0, 1, 0]))
            alone[1].reset()
        assert together.value(seen) == pytest.approx(
            [each.value(row) for each, row in zip(alone, seen, strict=True)], rel=1e-4
        )
        assert np.allclose(
            together.act(seen), [each.act(row) for each, row in zip(alone, seen, strict=True)], atol=1e-6
        )


@pytest.mark.parametrize("algo", ["appo", "dqn"])
def test_probabilities_are_those_of_the_samples(algo):
    agent = axiomrl.load(
        train_serially(
            env="Acrobot-v1",
            algo=algo,
            lr=0.02,
            total_steps=1200,
            **{"dqn": {"final_exploration": 0.4}}.get(algo, {}),
        )
    )
    seen, mask = np.ones((4000, 6)), np.tile([1, 0, 1], (4000, 1))
    torch.manual_seed(0)
    shares = np.bincount(agent.act(seen, mask, stochastic=True), minlength=3) / 4000
    assert agent.probabilities(seen[0], mask[0]) == pytest.approx(shares, abs=0.03)
    assert agent.probabilities(seen, mask).shape == (4000, 3) and shares[1] == 0


def test_a_box_has_a_normal_in_the_envs_units():
    agent = axiomrl.load(train_serially(env="Pendulum-v1", initial_std=0.1))
    torch.manual_seed(0)
    samples, (mean, std) = agent.act(np.ones((4000, 3)), stochastic=True), agent.probabilities(np.ones(3))
    assert (samples.mean(), samples.std()) == pytest.approx((mean.item(), std.item()), abs=0.015)


def served(file):
    if file.endswith(".pt2"):
        extra = {"axiomrl.json": ""}
        module = torch.export.load(file, extra_files=extra).module()
        content = b"".join(map((archive := zipfile.ZipFile(file)).read, archive.namelist()))
        return lambda *inputs: [each.numpy() for each in module(*map(torch.tensor, inputs))], extra, content
    session = onnxruntime.InferenceSession(file)
    names = [each.name for each in session.get_inputs()]
    return (
        lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True))),
        session.get_modelmeta().custom_metadata_map,
        Path(file).read_bytes(),
    )


@pytest.mark.parametrize("file", ["policy.onnx", "policy.pt2"])
@pytest.mark.thorough
def test_an_export_follows_an_episode_and_describes_itself_with_no_local_path(file):
    run = train_serially(**CLOCK, history=3, rnn="gru", rnn_size=4)
    axiomrl_command("export", "run", "--output", file, "--value", "--distribution")
    call, metadata, content = served(file)
    described, agent = json.loads(metadata["axiomrl.json"]), axiomrl.load(run)
    assert (described["steps"], described["actions"]["action"]["options"]) == (run.steps, [2])
    assert described["outputs"] == ["action", "next_state", "value", "probabilities"]
    state = np.zeros((1, described["inputs"]["state"]["shape"][1]), np.float32)
    for time in range(1, 6):
        seen = {"time": np.array([[time]], np.float32), "parity": np.array([3 + time % 2])}
        action, state, value, probabilities = call(
            *(seen[name.split(".")[1]] for name in [*described["inputs"]][:2]), state
        )
        assert np.allclose(value, agent.value(seen), atol=1e-4)
        assert np.allclose(probabilities, agent.probabilities(seen), atol=1e-5) and action == agent.act(seen)
    assert not [path for path in (ROOT, Path.cwd(), sys.prefix) if str(path).encode() in content]


@pytest.mark.parametrize("file", ["policy.pt2", "policy.onnx"])
@pytest.mark.thorough
def test_an_exported_set_takes_more_slots(file):
    run = train_serially(env=COINS, encoder="set")
    axiomrl_command("export", "run", "--output", file, "--distribution")
    call, metadata, _ = served(file)
    coins = np.random.default_rng(0).normal(size=(2, 30, 2)).astype(np.float32)
    seen = {
        "coins": coins,
        "present": (coins[..., 0] > 0).astype(np.uint8),
        "time_left": np.ones((2, 1), np.float32),
    }
    assert np.allclose(call(*seen.values())[1], axiomrl.load(run).probabilities(seen), atol=1e-5)
    assert json.loads(metadata["axiomrl.json"])["env"] == "coins.py:Coins"
