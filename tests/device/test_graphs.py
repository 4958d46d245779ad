"""--cuda-graphs: on a GPU where there is one, and always on a CPU with a stand-in for the capture."""

from itertools import count
from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from axiomrl.config.settings import Config
from axiomrl.device import graphs
from axiomrl.models.flat import FlatWeights
from axiomrl.sampling.torch_actor import TorchActor
from tests.algorithms.test_update import RICH
from tests.batches import acted_batch, make_algorithm, make_policy
from tests.device import replaying


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(graphs, "capture", replaying.capture)
    return request.param


@pytest.mark.parametrize(("rnn", "epochs"), [("none", 2), ("gru", 1)])
def test_replayed_updates_follow_new_batches_shuffles_and_rates(device, rnn, epochs):
    settings = RICH | {"rnn": rnn, "epochs": epochs, "minibatches": 2, "device": device}
    eager, graphed = make_algorithm(**settings), make_algorithm(cuda_graphs=True, **settings)
    graphed.policy.load_state_dict(eager.policy.state_dict())
    actor = make_policy(**RICH, rnn=rnn)
    tolerance = {"atol": 1e-5, "rtol": 1e-3} if device == "cpu" else {"atol": 2e-3, "rtol": 0.05}
    for progress in (0, 0.5, 0.9):
        batch = {name: each.to(device) for name, each in acted_batch(actor, rollout=3).items()}
        assert_close(graphed.update(batch, progress), eager.update(batch, progress), **tolerance)
    assert_close(graphed.policy.state_dict(), eager.policy.state_dict(), **tolerance)
    assert graphed.gradient_steps == eager.gradient_steps == 6 * epochs


def test_replayed_inference_serves_any_number_of_rows_with_the_newest_weights(device):
    def make(index=0):
        return make_policy(spaces.Discrete(3, start=5), spaces.Box(-1, 1, (1,)), initial_std=1e-3)

    pipeline = SimpleNamespace(config=Config(cuda_graphs=True))
    actor = TorchActor(SimpleNamespace(make_policy=make), pipeline, 0, make().layout.fields, 40, device)
    noise = actor.rng(0)
    for rows in (3, 7, 40, 17, 3):
        policy = make().requires_grad_(False)
        policy.head.gaussian.mean.weight.normal_()
        actor.weights[:] = FlatWeights(policy).get()
        actor.use_weights()
        actor.inputs(rows)["observation"][:] = seen = torch.randint(5, 8, (rows,))
        first = torch.tensor(actor.act(rows, noise)[0])
        assert_close(first, policy.act({"observation": seen}, greedy=True).action, atol=0.02, rtol=0)
        assert not torch.equal(first, torch.tensor(actor.act(rows, noise)[0]))


def test_a_function_that_a_graph_cannot_follow_is_refused(device):
    calls = count(1)
    with pytest.raises(RuntimeError, match="leave out --cuda-graphs"):
        graphs.Graph(lambda inputs: inputs["x"] * next(calls), {"x": torch.ones(2, device=device)})
