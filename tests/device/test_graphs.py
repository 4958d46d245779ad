"""A graph does what the eager code does, or it is not used."""

import gc
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from axiomrl.algorithms import APPO, Offline
from axiomrl.config.settings import Config
from axiomrl.device.cuda import is_simulated
from axiomrl.device.graphs import Graphed, GraphError, not_opted_in
from axiomrl.device.precision import use_precision
from axiomrl.device.staging import Staging
from axiomrl.models.weights import FlatWeights
from axiomrl.replay.store import Replay
from axiomrl.sampling.torch_actor import TorchActor
from tests.algorithms.test_update import RICH
from tests.batches import acted_batch, make_algorithm, make_policy, make_qmix

pytestmark = pytest.mark.gpu
STREAMS_IN_TORCHS_POOL = 32
BOX = {"actions": spaces.Box(-1, 1, (2,))}
REPLAY = {"batch_size": 8, "learning_starts": 0, "replay_ratio": 0.25, "replay_size": 100, "hidden": 8}
CASES = {
    "appo": RICH | {"epochs": 2, "minibatches": 2},
    "ppo": BOX | {"rnn": "lstm", "minibatches": 1},
    "dqn": REPLAY | {"n_step": 3, "prioritized": True},
    "sac": REPLAY | BOX,
    "impala": RICH | {"rnn": "gru", "epochs": 1, "minibatches": 2},
    "a2c": {"epochs": 1, "minibatches": 1},
    "td3": REPLAY | BOX | {"prioritized": True},
    "bc": REPLAY,
    "iql": REPLAY | BOX,
    "pqn": {"rnn": "gru", "layer_norm": True, "minibatches": 2, "curiosity": "rnd"},
    "dagger": BOX | {"teacher": lambda observation: observation[:2], "minibatches": 2},
    "rainbow": REPLAY | {"prioritized": True},
    "crossq": REPLAY | BOX | {"renorm_after": 4, "actor_delay": 2},
    "fasttd3": REPLAY | BOX,
    "flashsac": REPLAY | BOX | {"atoms": 11},
    "ddpg": REPLAY | BOX,
    "cql": REPLAY | BOX,
}


@pytest.fixture(autouse=True)
def exact_products():
    use_precision("fp32")


def tolerance():
    """A GPU sums in no fixed order. The simulated device has the CPU's kernels, which do."""
    return {"atol": 1e-5, "rtol": 1e-4} if is_simulated() else {"atol": 3e-4, "rtol": 0.02}


def trained(algo, cuda_graphs, **settings):
    """Its state and its statistics after four updates, each with a new batch and a new rate."""
    torch.manual_seed(0)
    algorithm = make_algorithm(algo, device="cuda", cuda_graphs=cuda_graphs, **CASES[algo] | settings)
    actor = make_policy(network=algorithm.network, algo=algo, **CASES[algo])
    dataset, results = Replay(actor.layout, 100, device="cuda"), []
    for progress in (0, 0.3, 0.6, 0.9):
        batch = acted_batch(actor, rollout=4, columns=4, ending=0.2 * (algorithm.learns_from == "rollouts"))
        batch = {name: each.cuda() for name, each in (batch | {"column": torch.arange(4)[None]}).items()}
        if isinstance(algorithm, Offline):
            dataset.add(batch)
            algorithm.dataset = dataset
        results.append(algorithm.update(batch, progress))
        results[-1] = {name: each.item() for name, each in results[-1].items()}
    state = algorithm.state_dict()
    del state["kind"]
    return state, results, algorithm.gradient_steps


@pytest.mark.parametrize("algo", CASES)
@pytest.mark.thorough_after(2)
def test_every_algorithms_graph_gives_the_eager_weights_moments_and_statistics(algo):
    graphed, eager = trained(algo, True), trained(algo, False)
    assert_close(graphed, eager, **tolerance())
    assert graphed[2] >= 4


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("algo", ["td3", "appo"])
def test_a_graph_follows_settings_that_change(algo):
    def steered(cuda_graphs):
        torch.manual_seed(0)
        # Unshuffled, since a graph counts the steps that kl_stop leaves out, and that count seeds a shuffle.
        settings = CASES[algo] | {"kl_stop": 1e-4, "lr": 0.01, "epochs": 1, "minibatches": 4}
        settings["normalize_returns"] = False
        algorithm, actor = (
            make_algorithm(algo, device="cuda", cuda_graphs=cuda_graphs, **settings),
            make_policy(**CASES[algo]),
        )
        for share in (None, 0.2, 0.9, 0.5):
            algorithm.steer(
                dict.fromkeys(["gamma", "clip", "entropy_weight", "target_rate"], share) if share else {}
            )
            batch = acted_batch(actor, rollout=4, columns=4, ending=0) | {"column": torch.arange(4)[None]}
            algorithm.update({name: each.cuda() for name, each in batch.items()}, 0)
        return algorithm.policy.state_dict()

    assert_close(steered(True), steered(False), **tolerance())


@pytest.mark.thorough
def test_qmix_trains_alike_with_a_graph():
    def weights(cuda_graphs):
        torch.manual_seed(0)
        algorithm = make_qmix("cuda", rnn="gru", minibatches=2, cuda_graphs=cuda_graphs)
        actor = make_qmix(rnn="gru").policy
        batches = [acted_batch(actor) for _ in range(3)]
        for batch in batches:
            algorithm.update({name: each.cuda() for name, each in batch.items()}, 0)
        return algorithm.policy.state_dict()

    assert_close(weights(True), weights(False), **tolerance())


def test_gradient_steps_that_fill_no_block_are_carried_over():
    *_, steps = trained("td3", True, replay_ratio=0.3, actor_delay=3)
    earned = 0.3 * 16 * 3  # a GPU's count of steps comes one update late
    assert steps == earned // 3 * 3


def test_a_replay_on_the_host_trains_a_graph_on_the_gpu():
    graphed, eager = (trained("td3", each, replay_device="cpu") for each in (True, False))
    assert_close(graphed, eager, **tolerance())


def test_inference_serves_any_number_of_rows_with_the_newest_weights():
    def make(index=0):
        return make_policy(spaces.Discrete(3, start=5), spaces.Box(-1, 1, (1,)), initial_std=1e-3)

    pipeline = SimpleNamespace(config=Config(cuda_graphs=True, precision="fp32"), extra_fields={})
    maker = SimpleNamespace(make_policy=make, algorithm=APPO)
    actor = TorchActor(maker, pipeline, 0, make().layout.fields, {}, 40, "cuda")
    rng = actor.rng(0)
    for rows in (3, 7, 40, 17, 3):
        policy = make().requires_grad_(False)
        policy.head.gaussian.mean.weight.normal_()
        actor.weights[:] = FlatWeights(policy).get()
        actor.use_weights()
        actor.inputs(rows)["observation"][:] = seen = torch.randint(5, 8, (rows,))
        first = torch.tensor(actor.act(rows, rng)[0])
        assert_close(first, policy.act({"observation": seen}, greedy=True).action, atol=0.02, rtol=0)
        assert not torch.equal(first, torch.tensor(actor.act(rows, rng)[0]))


def test_the_padding_of_an_inference_graph_changes_no_seats_carry():
    pipeline = SimpleNamespace(config=Config(cuda_graphs=True), extra_fields={})
    policy = make_policy(rnn="gru", rnn_size=4)
    fields = policy.layout.fields | {"episode_start": ((), "bool"), "seat": ((), "int64")}
    maker = SimpleNamespace(make_policy=lambda _: policy, algorithm=APPO)
    actor = TorchActor(maker, pipeline, 0, fields, policy.carried, 20, "cuda")
    rows = actor.inputs(2)
    rows["observation"][:], rows["episode_start"][:], rows["seat"][:] = 1, True, (3, 7)
    actor.act(2, actor.rng(0))
    assert actor.carry(list(range(20)))["state"].any(1).nonzero()[0].tolist() == [3, 7]


def unfaithful(kind, weight, counter):
    """Functions with a part on the host, which a graph would freeze."""
    calls = count(1)

    def function(inputs):
        call = next(calls)
        weight.add_(1 if kind == "a weight on every second call" and call % 2 else 0)
        counter.steps += call if kind == "a growing count" else 1
        return inputs * (call if kind == "a result" else 1)

    return function


@pytest.mark.parametrize("kind", ["a result", "a weight on every second call", "a growing count"])
@pytest.mark.parametrize("required", [True, None])
def test_a_function_that_a_graph_cannot_follow_is_refused_or_run_eagerly(kind, required, caplog):
    weight, counter = torch.zeros(3, device="cuda"), SimpleNamespace(steps=0)
    function = unfaithful(kind, weight, counter)
    graphed = Graphed(function, "it", weight.device, required, state=[weight], counters=[counter])
    if required:
        with pytest.raises(GraphError, match="leave out --cuda-graphs"):
            graphed(torch.ones(2, device="cuda"))
        return
    for _ in range(4):
        graphed(torch.ones(2, device="cuda"))
    assert weight.tolist() == [2 if "weight" in kind else 0] * 3  # the trials have left no trace
    assert [each.getMessage().count("without CUDA graphs") for each in caplog.records] == [1]


def scaled_by_sum(inputs):
    return inputs * inputs.sum().item()


WAITING_LINE = f"{__file__}:{scaled_by_sum.__code__.co_firstlineno + 1}"


def test_a_function_that_waits_for_the_device_is_run_eagerly_and_its_line_is_named(simulated, caplog):
    graphed = Graphed(scaled_by_sum, "it", torch.device("cuda"), None)
    assert [graphed(torch.full((2,), size).cuda()).tolist() for size in (1, 3)] == [[2, 2], [18, 18]]
    (warning,) = caplog.messages
    assert "not permitted when stream is capturing" in warning and WAITING_LINE in warning
    assert simulated.log.take_findings()


def test_a_required_graph_that_fails_names_the_cause_and_its_line(simulated):
    with pytest.raises(GraphError, match="not permitted when stream is capturing") as failure:
        Graphed(scaled_by_sum, "it", torch.device("cuda"), True)(torch.ones(2, device="cuda"))
    assert WAITING_LINE in str(failure.value) and simulated.log.take_findings()
    assert gc.isenabled()


def in_a_cycle(value):
    """A list that only the collector can free, as an algorithm with its graphs is."""
    cycle = [value]
    cycle.append(cycle)
    return cycle


def old_graph(values):
    graphed = Graphed(torch.neg, "the old one", values.device, True)
    graphed(values)
    return graphed


def test_a_graph_that_becomes_garbage_during_a_capture_is_not_collected_then():
    values = torch.ones(2, device="cuda")
    old = [old_graph(values)]

    def doubled(inputs):
        if torch.cuda.is_current_stream_capturing():
            in_a_cycle(old.pop())
            [[] for _ in range(10 * gc.get_threshold()[0])]  # enough to start the collector
        return 2 * inputs

    assert Graphed(doubled, "it", values.device, True)(values).tolist() == [2, 2]
    assert not old and gc.isenabled()


def test_a_function_may_collect_garbage_in_its_capture():
    values = torch.ones(2, device="cuda")
    old = [in_a_cycle(old_graph(values))]
    gc.collect()  # makes it old, so that no quick collection finds it

    def doubled(inputs):
        if torch.cuda.is_current_stream_capturing():
            gc.collect()
        return 2 * inputs

    old.clear()
    assert Graphed(doubled, "it", values.device, True)(values).tolist() == [2, 2]


def test_inputs_of_another_dtype_get_a_graph_of_their_own():
    graphed = Graphed(lambda inputs: inputs[0] + inputs[1], "it", torch.device("cuda"), True)
    halves = torch.full((2,), 0.5, device="cuda")
    assert graphed([halves.long(), halves]).tolist() == [0.5, 0.5]
    assert graphed([halves, halves]).tolist() == [1, 1]


def test_a_batch_may_be_uploaded_during_a_capture_however_many_came_before():
    staging = Staging({"values": ((2,), "float32")}, torch.device("cuda"))

    def doubled(inputs):
        with ThreadPoolExecutor(1) as thread:
            for _ in range(STREAMS_IN_TORCHS_POOL * torch.cuda.is_current_stream_capturing()):
                thread.submit(staging.upload_aside).result()
        return 2 * inputs

    assert Graphed(doubled, "it", torch.device("cuda"), True)(torch.ones(2, device="cuda")).tolist() == [2, 2]


class Willing(APPO):
    capturable = True


class Heir(Willing):
    pass


def plain_loss(policy, minibatch, output):
    return output.value.mean()


def willing_loss(policy, minibatch, output):
    return output.value.mean()


willing_loss.capturable = True


@pytest.mark.parametrize(
    ("settings", "culprit"),
    [
        ({}, ""),
        ({"algo": f"{__name__}:Willing", "extra_loss": willing_loss}, ""),
        ({"algo": f"{__name__}:Heir"}, "Heir"),
        ({"extra_loss": plain_loss}, "plain_loss"),
        ({"encoder": "tests.torch_parts:TinyEncoder"}, "TinyEncoder"),
    ],
)
def test_a_users_code_is_captured_only_if_it_opts_in_itself(simulated, caplog, settings, culprit):
    caplog.set_level("INFO", "axiomrl")
    algorithm = make_algorithm(device="cuda", epochs=1, minibatches=1, hidden=8, **settings)
    batch = {name: values.cuda() for name, values in acted_batch(make_policy()).items()}
    with simulated.counting() as counted:
        algorithm.update(batch, 0)
    assert counted.captures == (not culprit)
    assert (f"since {culprit} does not set capturable" in caplog.text) == bool(culprit)


def test_a_hook_on_one_of_our_networks_is_a_users_code():
    policy = make_policy()
    policy.actor.register_forward_hook(plain_loss)
    assert not_opted_in(policy) == "plain_loss"
