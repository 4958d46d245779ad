"""What the host dispatches outside a graph, and that it never waits for the device.

The meta device has no data, so it raises on .item(), on boolean indexing and on mixed devices.
"""

from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode

from axiomrl.algorithms import APPO, Offline
from axiomrl.config.settings import Config
from axiomrl.device import graphs, snapshots
from axiomrl.replay.store import Replay
from axiomrl.sampling.torch_actor import TorchActor
from tests.batches import acted_batch, make_algorithm, make_policy

BOX, STACK = spaces.Box(-1, 1, (2,)), spaces.Box(0, 255, (4, 8, 8), "uint8")


class Host(TorchDispatchMode):
    """Counts operations, and the copies from the device that wait. One that does not wait brings `steps`."""

    def __init__(self, steps=0):
        super().__init__()
        self.operations, self.waits, self.steps = 0, 0, steps

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operations += 1
        if func is torch.ops.aten.copy_.default and args[0].is_cpu and args[1].is_meta:
            waits = args[2:] != (True,)
            self.waits += waits
            return args[0].fill_(0 if waits else self.steps)
        return func(*args, **kwargs or {})


@pytest.fixture
def launches(monkeypatch):
    """A stand-in for graphs on the meta device, which notes each launch. There are no values to compare."""
    noted = []
    monkeypatch.setitem(graphs.CAPTURES, "meta", lambda call, _: (lambda: noted.append(call), call()))
    monkeypatch.setattr(snapshots, "_gap", lambda *_: 0)
    return noted


def on_meta(algo, **settings):
    algorithm = make_algorithm(algo, device="meta", **settings)
    batch = acted_batch(make_policy(network=algorithm.network, algo=algo, **settings), rollout=4, columns=8)
    batch |= {"column": torch.arange(8)[None]}
    return algorithm, {name: each.to("meta") for name, each in batch.items()}


def test_a_default_appo_update_is_one_graph_and_a_few_operations(launches):
    algorithm, batch = on_meta("appo")
    algorithm.update(batch, 0)
    launches.clear()
    with Host() as host:
        algorithm.update(batch, 0.5)
    assert (host.operations, host.waits, len(launches), algorithm.gradient_steps) == (8, 0, 1, 32)


def test_a_block_of_sacs_gradient_steps_is_one_graph_and_a_few_operations(launches):
    algorithm, batch = on_meta("sac", actions=BOX, batch_size=8, learning_starts=0, hidden=8)
    for steps in (16, 32):
        with Host(steps):
            algorithm.update(batch, 0)
    counts = []
    for steps in (64, 64):  # which earn the block from before, and then two
        launches.clear()
        with Host(steps) as host:
            algorithm.update(batch, 0.5)
        counts.append((host.operations, host.waits, len(launches)))
    assert counts == [(14, 0, 2), (17, 0, 3)]  # one launch adds the batch to the replay
    assert algorithm.gradient_steps == 64


@pytest.mark.parametrize("rnn", ["none", "lstm"])
def test_an_inference_call_is_one_upload_one_graph_and_one_download(launches, rnn):
    maker = SimpleNamespace(make_policy=lambda _: make_policy(rnn=rnn), algorithm=APPO)
    fields = {"observation": ((4,), "float32"), "state": ((256,), "float32"), "final": ((), "bool")}
    actor = TorchActor(maker, SimpleNamespace(config=Config(), extra_fields={}), 0, fields, 64, "meta")
    for rows in (20, 25):
        launches.clear()
        with Host() as host:
            actor.inputs(rows)
            actor.act(rows, None)
    assert (host.operations, host.waits, len(launches)) == (3, 1, 1)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        (
            "dqn",
            {"observations": STACK, "frame_stack": 4, "encoder": "mlp", "n_step": 3, "prioritized": True},
        ),
        ("sac", {"actions": BOX, "reward_clip": 1}),
        ("td3", {"actions": BOX, "prioritized": True}),
        ("rainbow", {"prioritized": True}),
        ("crossq", {"actions": BOX, "actor_delay": 1}),
        ("fasttd3", {"actions": BOX}),
        ("bc", {}),
        ("iql", {"actions": BOX}),
    ],
)
def test_an_eager_update_from_replay_never_waits_for_the_device(algo, settings):
    algorithm, batch = on_meta(algo, batch_size=4, learning_starts=0, hidden=4, replay_size=100, **settings)
    if isinstance(algorithm, Offline):
        batch = Replay(algorithm.policy.layout, 100, device="meta")
    with Host(steps=2):
        algorithm.update(batch, 0)
    with Host(steps=2) as host:
        statistics = algorithm.update(batch, 0)
    assert all(each.is_meta for each in statistics.values())
    assert (host.waits, statistics["gradient_norm"].shape) == (0, ())


@pytest.mark.parametrize(
    ("algo", "settings"), [("pqn", {"rnn": "gru"}), ("ppo", {"kl_stop": 0.1, "curiosity": "rnd"})]
)
def test_an_eager_on_policy_update_never_waits_for_the_device(algo, settings):
    algorithm, batch = on_meta(algo, epochs=1, minibatches=2, **settings)
    with Host() as host:
        algorithm.steer({"gamma": 0.9, "clip": 0.1, "reward_clip": 1})
        assert algorithm.update(batch, 0)["value_loss"].is_meta and not host.waits


def test_a_replay_that_stays_on_the_host_is_sampled_there_and_learned_from_in_a_graph(launches):
    settings = {"batch_size": 4, "learning_starts": 0, "replay_device": "cpu", "replay_ratio": 0.5}
    algorithm = make_algorithm("dqn", device="meta", **settings)
    batch = acted_batch(make_policy(), rollout=2, columns=4, ending=0) | {"column": torch.arange(4)[None]}
    assert algorithm.update(batch, 0)["value_loss"].is_meta
    assert (algorithm.replay.steps, algorithm.gradient_steps) == (8, 4)
    assert len(launches) == 2 * graphs.CHECKED_REPLAYS + 1
