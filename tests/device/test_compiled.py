"""An update that is compiled for the CPU learns what the eager one does, and a run never depends on it."""

from copy import deepcopy

import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms import APPO
from axiomrl.algorithms.parts import base
from axiomrl.device.compiled import Compiled
from axiomrl.device.graphs import GraphError
from axiomrl.replay.store import Replay
from tests.batches import acted_batch, make_algorithm, make_policy

CPU = torch.device("cpu")
BOX = {"actions": spaces.Box(-1, 1, (2,))}
REPLAY = {"batch_size": 8, "learning_starts": 0, "replay_ratio": 0.25, "replay_size": 100, "hidden": 8}
MIXED = {
    "observations": spaces.Dict(level=spaces.Discrete(3), speeds=spaces.Box(-1, 1, (5,))),
    "actions": spaces.Tuple((spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,)))),
}
CASES = {
    "appo": {"algo": "appo", "epochs": 2, "minibatches": 2, "activation": "elu"} | MIXED,
    "sac": {"algo": "sac"} | REPLAY | BOX,
    "gru": {"algo": "impala", "rnn": "gru", "rnn_size": 8, "epochs": 1, "minibatches": 2},
    "lstm": {"algo": "ppo", "rnn": "lstm", "rnn_size": 8, "minibatches": 3, "layer_norm": True} | BOX,
    "mingru": {"algo": "ppo", "rnn": "mingru", "rnn_size": 8, "minibatches": 2},
    "transformer": {"algo": "ppo", "rnn": "transformer", "rnn_size": 8, "minibatches": 2},
    "a2c": {"algo": "a2c", "epochs": 1, "minibatches": 1, "critic": "shared", "optimizer": "adam"},
    "dqn": {"algo": "dqn", "n_step": 3, "prioritized": True} | REPLAY,
    "td3": {"algo": "td3", "prioritized": True} | REPLAY | BOX,
    "bc": {"algo": "bc"} | REPLAY,
    "iql": {"algo": "iql"} | REPLAY | BOX,
    "rainbow": {"algo": "rainbow", "prioritized": True} | REPLAY,
    "crossq": {"algo": "crossq", "renorm_after": 4, "actor_delay": 2} | REPLAY | BOX,
    "fasttd3": {"algo": "fasttd3"} | REPLAY | BOX,
    "flashsac": {"algo": "flashsac", "atoms": 11} | REPLAY | BOX,
    "ddpg": {"algo": "ddpg", "critic_layer_norm": True, "squash": "clip"} | REPLAY | BOX,
    "cql": {"algo": "cql"} | REPLAY | BOX,
    "cql of choices": {"algo": "cql"} | REPLAY,
}


def batch_for(policy):
    return acted_batch(policy, rollout=4, columns=4) | {"column": torch.arange(4)[None]}


def trained(compile, steering=(None,) * 3, **settings):
    torch.manual_seed(0)
    algorithm = make_algorithm(compile=compile, **settings)
    actor = make_policy(
        **{name: settings[name] for name in settings.keys() - {"algo"}},
        algo=settings["algo"],
        network=type(algorithm.policy),
    )
    statistics = []
    for values in steering:
        batch = batch_for(actor)
        if algorithm.learns_from == "dataset" and not statistics:
            algorithm.dataset = Replay(actor.layout, 100, 1, False, CPU)
            algorithm.dataset.add(batch)
        algorithm.steer(values or {})
        statistics.append(algorithm.update(batch, 0))
    assert algorithm._compiles == compile and algorithm.gradient_steps >= 3
    return algorithm, statistics


def assert_alike(compiled, eager):
    states = [each[0].state_dict() for each in (compiled, eager)]
    for state in states:
        state.pop("kind")
    assert_close((states[0], compiled[1]), (states[1], eager[1]), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough_after(3)
def test_it_leaves_the_weights_moments_and_statistics_of_eager_updates(case):
    assert_alike(trained(True, **CASES[case]), trained(False, **CASES[case]))


@pytest.mark.parametrize("case", ["a2c", "td3"])
@pytest.mark.thorough_after(0)
def test_it_follows_settings_that_change(case):
    steering = [
        None,
        *(dict.fromkeys(["gamma", "entropy_weight", "target_rate", "lr"], x) for x in (0.02, 0.01)),
    ]
    assert_alike(*(trained(each, steering, **CASES[case]) for each in (True, False)))


@pytest.mark.thorough
def test_a_step_that_is_not_finite_changes_nothing():
    algorithm, _ = trained(True, **CASES["a2c"], normalize_obs=False, normalize_returns=False)
    before, batch = deepcopy(algorithm.state_dict()), batch_for(algorithm.policy)
    batch["observation"][:] = torch.nan
    assert algorithm.update(batch, 0)["skipped_steps"] == 1
    assert_close(algorithm.policy.state_dict(), before["policy"], atol=0, rtol=0)
    assert_close(algorithm.optimizer.state_dict()["counts"], before["optimizer"]["counts"])


def test_code_that_would_give_another_result_is_not_used_and_its_trials_leave_no_trace(caplog):
    total, calls = torch.zeros(()), []

    def counting(inputs):  # in Python, which no recording sees
        calls.append(1)
        total.add_(1)
        return inputs * len(calls)

    result = Compiled(counting, "it", CPU, None, state=[total])(torch.ones(()))
    assert (result, total) == (len(calls), 1)
    assert "Going on with it uncompiled: a replay does not do what the eager code does" in caplog.text
    with pytest.raises(GraphError, match="leave out --compile"):
        Compiled(counting, "it", CPU, True, state=[total])(torch.ones(()))


def test_each_shape_is_compiled_once():
    calls = []
    doubled = Compiled(lambda inputs: calls.append(1) or 2 * inputs, "it", CPU, True, replays=1)
    for value, size in enumerate((2, 3, 2, 3)):
        assert doubled(torch.full((size,), value)).tolist() == [2 * value] * size
    assert len(calls) == 4  # a trial and a recording of each


class Own(APPO):
    pass


class Willing(APPO):
    capturable = True


@pytest.mark.parametrize(
    ("algo", "settings", "steps", "progress", "compiles"),
    [
        (APPO, {}, 0, 0, False),
        (APPO, {}, 10, 0.01, True),
        (APPO, {}, 10, 0.02, False),
        (APPO, {"serial": True, "rnn": "gru"}, 10, 0.01, True),
        (APPO, {"deterministic": True}, 10, 0.01, False),
        (APPO, {"deterministic": True}, base.PAYING_STEPS, 0.01, True),
        (APPO, {"compile": False}, 10, 0.01, False),
        (APPO, {"population": 2}, 10, 0.01, False),
        (APPO, {"observations": spaces.Box(0, 255, (36, 36, 3), "uint8")}, 10, 0.01, False),
        (Own, {}, 10, 0.01, False),
        (Own, {"compile": True}, 0, 0, True),
        (Willing, {}, 10, 0.01, True),
    ],
)
def test_it_is_used_where_it_gains_and_is_known_to_be_safe(algo, settings, steps, progress, compiles):
    plain = make_algorithm(**settings)
    algorithm = algo(plain.policy, plain.settings)
    algorithm.optimizer.steps = steps
    algorithm._decide_on_compiling(progress, algorithm._code())
    assert algorithm._compiles == compiles


@pytest.mark.parametrize("settings", [{"algo": "pqn"}, {"population": 2}, {"learners": 2}], ids=str)
def test_asking_for_it_where_it_cannot_work_is_refused(settings):
    with pytest.raises(axiomrl.SettingsError, match=f"--compile and --{next(iter(settings))}"):
        axiomrl.train(compile=True, **settings)
