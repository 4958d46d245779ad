"""A core of the user's: the manual's own, and those that break the contract."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import axiomrl
from axiomrl.models import Core
from tests.batches import make_policy
from tests.commands import axiomrl_command
from tests.experiment.test_export import served
from tests.running import ROOT, train_serially
from tests.test_manual import blocks

(MANUALS,) = [text for text in blocks(ROOT / "docs/networks.md", "python") if text.startswith("# cores.py")]
OWN = {"rnn": "cores.py:Window", "rnn_kwargs": {"length": 10}, "env": "tests.probes:Recall", "hidden": 16}
EPISODE = np.zeros((10, 3), np.float32)


@pytest.fixture(autouse=True)
def its_file():
    Path("cores.py").write_text(MANUALS)


def chances_after(cue, agent):
    """The probabilities of the actions in the last step of an episode of Recall."""
    agent.reset()
    for observation in (np.eye(3, dtype=np.float32)[cue], *EPISODE[2:]):
        agent.act(observation)
    return agent.probabilities(EPISODE[0])


@pytest.mark.thorough
def test_the_manuals_core_learns_to_recall():
    settings = {"critic": "shared", "num_envs": 16, "rollout": 32, "minibatches": 2, "lr": 0.01}
    agent = axiomrl.load(train_serially(**OWN, **settings, total_steps=8000))
    assert [chances_after(cue, agent).argmax() for cue in range(3)] == [0, 1, 2]


def test_it_is_built_from_the_runs_copy_and_others_must_trust_it(monkeypatch, tmp_path):
    first = train_serially(**OWN, minibatches=1, total_steps=32)
    chances = chances_after(0, axiomrl.load("run"))
    Path("cores.py").write_text(MANUALS.replace(".relu()", ".cos()"))
    assert chances_after(0, axiomrl.load("run")) == pytest.approx(chances)
    Path("cores.py").unlink()
    assert axiomrl.train(run_dir="run", serial=True, total_steps=first.steps + 1).steps > first.steps

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    for attempt in (axiomrl.load, lambda run: train_serially(env=OWN["env"], init_from=run, run_dir="new")):
        with pytest.raises(axiomrl.SettingsError, match=r"--rnn .*cores.py:Window.* --trust-code"):
            attempt("run")
    assert axiomrl.load("run", trust_code=True).policy.actor.core.state_size == 10 * 8


@pytest.mark.thorough
@pytest.mark.parametrize("file", [Path("policy.pt2"), Path("policy.onnx")])
def test_it_trains_in_processes_and_its_export_remembers_as_the_agent_does(file):
    train_serially(**OWN | {"env": "Pendulum-v1"}, minibatches=1, serial=False, num_workers=1)
    axiomrl_command("export", "run", "--output", str(file))
    agent, serve, state = axiomrl.load("run"), served(file), np.zeros((1, 10 * 8), np.float32)
    for observation in torch.rand(12, 1, 3).numpy():
        action, state = serve([observation, state])
        assert action == pytest.approx(agent.act(observation), abs=1e-5)


class Sums(Core):
    """A sound core, which `step` can spoil."""

    def __init__(self, features, size):
        super().__init__()
        self.layer, self.state_size = nn.Linear(features, size), size

    def forward(self, features, state):
        return self.step(self.layer(features), state)

    def step(self, inputs, state):
        return inputs + state, inputs + state


def counting(core, inputs, state):
    core.calls = getattr(core, "calls", 0) + 1
    return inputs + core.calls, state


def ignoring_endings(core, features, state, final):
    return state + core.layer(features).cumsum(0)


def sized(state_size):
    build = Sums.__init__
    return lambda core, *widths: build(core, *widths) or setattr(core, "state_size", state_size)


BROKEN = {
    "set self.state_size .* it is None": {"__init__": sized(None)},
    "set self.state_size .* it is 0": {"__init__": sized(0)},
    r"forward fails on features \[3, 64\] and a state \[3, 7\].*test_own_core.py, line": {
        "__init__": sized(7)
    },
    "needs a method forward": {"forward": Core.forward},
    "must return a pair": {"step": lambda _, inputs, state: inputs},
    r"the output must be .* here \[3, 5\], and not .* \[3, 2\]": {
        "step": lambda _, x, state: (x[:, :2], state)
    },
    r"the next state must be .* \[1, 3, 5\]": {"step": lambda _, inputs, state: (inputs, state[None])},
    "the next state must be .* a tuple of 2": {"step": lambda _, inputs, state: (inputs, (state, state))},
    "not a float64 tensor": {"step": lambda _, inputs, state: (inputs, state.double())},
    "not finite": {"step": lambda _, inputs, state: (inputs / state.sum(1, True), state)},
    "in place": {"step": lambda _, inputs, state: (inputs, inputs + state.mul_(0.9))},
    "keep all memory in the state": {"step": counting},
    "depends on the others": {"step": lambda _, inputs, state: (inputs.softmax(0), state)},
    "the result of unroll must be": {"unroll": lambda *given: (ignoring_endings(*given), None)},
    "unroll must give the outputs of forward": {"unroll": ignoring_endings},
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_core_that_breaks_the_contract_is_refused_with_the_reason(message, monkeypatch):
    for name, method in BROKEN[message].items():
        monkeypatch.setattr(Sums, name, method)
    with pytest.raises(axiomrl.SettingsError, match=f"the core Sums: .*{message}"):
        make_policy(rnn=Sums, rnn_size=5)


def test_a_core_with_noise_of_its_own_is_accepted(monkeypatch):
    monkeypatch.setattr(Sums, "step", lambda _, inputs, state: (inputs + torch.randn_like(state), inputs))
    assert make_policy(rnn=Sums, rnn_size=5).state_size == 2 * 5


@pytest.mark.parametrize(
    ("rnn", "message"),
    [("torch.nn:GRUCell", "subclass of axiomrl.models.Core"), ("Window", "or your own as file.py:Class")],
)
def test_what_is_no_core_is_refused_before_a_run_is_written(rnn, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(rnn=rnn)
    assert not Path("run").exists()
