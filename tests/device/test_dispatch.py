"""What the host launches outside a graph, and that it never waits for the device."""

from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces

from axiomrl.algorithms import APPO, Offline
from axiomrl.config.settings import Config
from axiomrl.device.graphs import CHECKED_REPLAYS
from axiomrl.replay.store import Replay
from axiomrl.sampling.torch_actor import TorchActor
from tests.algorithms.test_update import RICH
from tests.batches import acted_batch, make_algorithm, make_policy

pytestmark = pytest.mark.gpu
BOX, STACK = spaces.Box(-1, 1, (2,)), spaces.Box(0, 255, (4, 8, 8), "uint8")


def on_gpu(algo, **settings):
    """An algorithm, and a batch of 32 steps for it."""
    algorithm = make_algorithm(algo, device="cuda", **settings)
    actor = make_policy(network=algorithm.network, algo=algo, **settings)
    batch = acted_batch(actor, rollout=4, columns=8, ending=0) | {"column": torch.arange(8)[None]}
    return algorithm, {name: values.cuda() for name, values in batch.items()}


def counted_update(simulated, algorithm, batch):
    """Its statistics, and what the device counted. Then it waits, as the learner does for the statistics."""
    with simulated.counting() as counted:
        statistics = algorithm.update(batch, 0.5)
    torch.cuda.synchronize()
    return statistics, counted


def test_a_default_appo_update_is_one_graph_and_a_few_kernels(simulated):
    algorithm, batch = on_gpu("appo", hidden=8)
    algorithm.update(batch, 0)
    _, counted = counted_update(simulated, algorithm, batch)
    assert (counted.kernels, counted.waits, counted.replays, algorithm.gradient_steps) == (6, 0, 1, 32)


@pytest.mark.parametrize(
    ("rnn", "most"), [("gru", 15_000), ("lstm", 20_000), ("mingru", 4_000), ("transformer", 9_000)]
)
def test_a_default_recurrent_update_takes_few_operations(simulated, rnn, most):
    """Counted eagerly, and then as many make up its graph. Widths do not change the count."""
    settings = {"rnn": rnn, "hidden": (4, 4), "rnn_size": 4}
    algorithm = make_algorithm(device="cuda", cuda_graphs=False, **settings)
    batch = acted_batch(make_policy(**settings), rollout=algorithm.settings.rollout, columns=8)
    _, counted = counted_update(simulated, algorithm, {name: values.cuda() for name, values in batch.items()})
    assert algorithm.gradient_steps == 16
    assert counted.kernels < most


def test_a_block_of_sacs_gradient_steps_is_one_graph_and_a_few_kernels(simulated):
    settings = {"actions": BOX, "batch_size": 8, "learning_starts": 0, "hidden": 8, "replay_size": 200}
    algorithm, batch = on_gpu("sac", replay_ratio=1 / 16, **settings)  # a batch earns one block of 2 steps
    for _ in range(2):  # the count of steps reaches the host one update late
        counted_update(simulated, algorithm, batch)
    _, one_block = counted_update(simulated, algorithm, batch)
    algorithm._owed += 2
    _, two_blocks = counted_update(simulated, algorithm, batch)
    counts = [(counted.kernels, counted.waits, counted.replays) for counted in (one_block, two_blocks)]
    assert counts == [(12, 0, 2), (15, 0, 3)]  # one of the graphs adds the batch to the replay
    assert algorithm.gradient_steps == 8


@pytest.mark.parametrize("rnn", ["none", "lstm"])
def test_an_inference_call_is_one_upload_one_graph_and_one_download(simulated, rnn):
    maker = SimpleNamespace(make_policy=lambda _: make_policy(rnn=rnn), algorithm=APPO)
    fields = {"observation": ((4,), "float32"), "episode_start": ((), "bool"), "seat": ((), "int64")}
    pipeline = SimpleNamespace(config=Config(), extra_fields={})
    actor = TorchActor(maker, pipeline, 0, fields, make_policy(rnn=rnn).carried, 64, "cuda")
    for rows in (20, 25):
        with simulated.counting() as counted:
            actor.inputs(rows)["seat"][:] = range(rows)
            actor.act(rows, None)
    assert (counted.kernels, counted.waits, counted.replays) == (2, 1, 1)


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
        ("flashsac", {"actions": BOX, "actor_delay": 1}),
        ("cql", {"actions": BOX}),
        ("bc", {}),
        ("iql", {"actions": BOX}),
    ],
)
def test_an_eager_update_from_replay_never_waits_for_the_device(simulated, algo, settings):
    small = {"batch_size": 4, "learning_starts": 0, "hidden": 4, "replay_size": 100, "replay_ratio": 1 / 16}
    algorithm, batch = on_gpu(algo, cuda_graphs=False, **small | settings)
    if isinstance(algorithm, Offline):
        algorithm.dataset = Replay(algorithm.policy.layout, 100, device="cuda")
        algorithm.dataset.add(batch)
    counted_update(simulated, algorithm, batch)
    statistics, counted = counted_update(simulated, algorithm, batch)
    assert all(value.is_cuda for value in statistics.values())
    assert (counted.waits, statistics["gradient_norm"].shape) == (0, ())


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("pqn", {"rnn": "gru"}),
        ("ppo", {"kl_stop": 0.1, "curiosity": "rnd"}),
        ("appo", RICH | {"rnn": "none", "epochs": 2, "lr_schedule": "kl"}),
        ("impala", RICH | {"rnn": "gru", "lr_schedule": "kl"}),
        ("a2c", RICH | {"rnn": "lstm", "epochs": 2, "lr_schedule": "kl"}),
    ],
)
def test_acting_and_an_eager_on_policy_update_never_wait_for_the_device(simulated, algo, settings):
    algorithm, batch = on_gpu(algo, cuda_graphs=False, **{"epochs": 1, "minibatches": 2} | settings)
    with simulated.counting() as counted:
        action = algorithm.policy.act({name: values[0] for name, values in batch.items()}).action
        algorithm.steer({"gamma": 0.9, "clip": 0.1, "reward_clip": 1})
        statistics = algorithm.update(batch, 0)
    assert action.is_cuda and all(value.is_cuda for value in statistics.values())
    assert counted.waits == 0


def test_a_replay_that_stays_on_the_host_is_sampled_there_and_learned_from_in_a_graph(simulated):
    settings = {"batch_size": 4, "learning_starts": 0, "replay_device": "cpu", "replay_ratio": 0.5}
    algorithm = make_algorithm("dqn", device="cuda", hidden=8, replay_size=100, **settings)
    batch = acted_batch(make_policy(), rollout=2, columns=4, ending=0) | {"column": torch.arange(4)[None]}
    statistics, counted = counted_update(simulated, algorithm, batch)
    assert statistics["value_loss"].is_cuda and algorithm.replay.device.type == "cpu"
    assert (algorithm.replay.steps, algorithm.gradient_steps) == (8, 4)
    assert counted.replays == 2 * CHECKED_REPLAYS + 1
