"""Exported files, served as a user would, against `Agent.act`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from axiomrl import RunError
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.nests import pick
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.experiment.playing.agent import Agent
from axiomrl.experiment.playing.export import export
from axiomrl.models.export import deployed
from axiomrl.shared.counters import Counters
from axiomrl.storage.checkpoints import Checkpoint
from tests.batches import VECTOR, acted_batch, make_policy

COUNT, EPISODE = 1000, 10
BOUNDED = spaces.Box(np.float32([-2, 0.1]), np.float32([3, 0.7]))
MASKED = spaces.Dict(
    level=spaces.Discrete(3, start=-1), secret=VECTOR, speed=VECTOR, action_mask=spaces.MultiBinary(6)
)
MIXED = spaces.Tuple((spaces.MultiDiscrete([2, 4], start=[5, -1]), spaces.Box(0, 9, (1,), np.int32)))
POLICIES = {
    "mlp": (VECTOR, BOUNDED, {}),
    "cnn": (spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.Discrete(5), {"critic": "shared"}),
    "recurrent": (VECTOR, BOUNDED, {"rnn": "lstm"}),
    "masked": (MASKED, MIXED, {"critic_keys": ["secret"], "rnn": "gru"}),
    "mingru": (VECTOR, spaces.Discrete(5), {"rnn": "mingru"}),
    "transformer": (VECTOR, spaces.Discrete(5), {"rnn": "transformer", "rnn_kwargs": {"window": 4}}),
}


def opinionated(name):
    observations, actions, settings = POLICIES[name]
    policy = make_policy(observations, actions, **settings).requires_grad_(False)
    policy.observe(acted_batch(policy))
    for layer in policy.head.layers:
        layer.weight.normal_(std=2 if name == "recurrent" else 0.5)
    return policy, Checkpoint(
        Config(**settings),
        PolicyMap.single(policy.layout),
        Counters(),
        [{"kind": policy.kind, "policy": policy.state_dict()}],
        {},
    )


def served(file):
    if file.suffix == ".pt2":
        module = torch.export.load(file).module()
        return lambda inputs: [each.numpy() for each in module(*map(torch.from_numpy, inputs))]
    session = onnxruntime.InferenceSession(file)
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.thorough_after(2)
def test_exported_and_live_actions_agree_on_1000_observations(name, suffix):
    (observations, actions, _), (policy, checkpoint) = POLICIES[name], opinionated(name)
    model = export(checkpoint, file := Path("policy").with_suffix(suffix))
    observations.seed(0)
    episodes = [[observations.sample() for _ in range(EPISODE)] for _ in range(COUNT // EPISODE)]
    paths = [each.part.path for each in policy.actor_inputs]
    if name == "masked":
        assert model.input_names == ["observation.level", "observation.speed", "action_mask", "state"]
        for index, observation in enumerate(each for episode in episodes for each in episode):
            observation["action_mask"][[index % 2, 2 + index % 4]] = 1

    serve, outputs = served(file), []
    state = [np.zeros((len(episodes), model.state_size), np.float32)] * bool(model.state_size)
    for step in zip(*episodes, strict=True):
        inputs = [np.stack([pick(each, path) for each in step]) for path in paths]
        inputs += [np.stack([each["action_mask"] for each in step]).astype(bool)] if name == "masked" else []
        results = serve(inputs + state)
        state = results[-1:] if state else []
        outputs.append(results[: len(results) - len(state)])

    agent, seen = Agent(policy), []
    for column, episode in enumerate(episodes):
        agent.reset()
        for observation, parts in zip(episode, outputs, strict=True):
            action = tuple(part[column] for part in parts) if name == "masked" else parts[0][column]
            assert action in actions
            seen.append(np.hstack(action) if name == "masked" else action)
            live = agent.act(observation)
            assert seen[-1] == pytest.approx(np.hstack(live) if name == "masked" else live, abs=1e-4)
    assert len(np.unique(seen, axis=0)) > 1
    if actions is BOUNDED:
        assert np.array_equal([np.min(seen, 0), np.max(seen, 0)], [actions.low, actions.high])


def test_a_file_that_acts_differently_is_not_written(monkeypatch):
    monkeypatch.setattr(deployed.ActionDecoder, "forward", lambda self, rows: rows)
    Path("policy.pt2").write_text("the earlier one")
    with pytest.raises(RunError, match="does not act as the live one does"):
        export(opinionated("mlp")[1], Path("policy.pt2"))
    assert [file.read_text() for file in Path().iterdir()] == ["the earlier one"]
