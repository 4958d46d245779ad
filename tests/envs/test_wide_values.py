"""An observation keeps its information whatever its dtype, offset or use. An action's dtype is no bound."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import axiomrl
from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.envs.spaces.layout import Layout, read_part
from axiomrl.models.inputs import with_remainders
from tests.batches import CHOICE, make_policy
from tests.commands import axiomrl_command
from tests.running import train_serially
from tests.scaled_tasks import FixedGoal, Order, Reading

QUICK = {"num_envs": 16, "rollout": 16, "minibatches": 2, "hidden": 16, "lr": 0.01, "total_steps": 1500}
TIME = {"base": 1.7e9, "gap": 10}
READINGS = [
    TIME,
    {"base": 1_700_000_000_000_000_000, "gap": 1, "dtype": "int64", "nested": True},
    {"base": 48.858372, "gap": 1e-6, "nested": True},
    {"base": 2_000_000_000, "gap": 1, "dtype": "int32"},
    {"base": 2**63 + 5, "gap": 1, "dtype": "uint64"},
]


def both_cues(**kwargs):
    env = Reading(**kwargs)
    return [env.show() for env.cue in (0, 1)]


def whole_range(dtype):
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else (-np.inf, np.inf)
    return spaces.Box(*limits, (3,), dtype)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float64"])
@given(data=st.data())
def test_what_is_written_to_rows_is_read_back(dtype, data):
    floats = st.floats(-1e30, 1e30).map(lambda value: value if abs(value) > 1e-20 else 0)
    values = data.draw(arrays(dtype, (2, 3), elements=floats if dtype == "float64" else None))
    layout = Layout.of(whole_range(dtype), CHOICE, {})
    rows, (part,) = layout.empty_rows(2), layout.observations
    layout.write(rows, slice(None), values, {})
    assert all(stored.dtype == np.float32 for stored in rows.values())
    assert (found := read_part(rows, part)).dtype == dtype
    assert np.allclose(found, values, 1e-14, 0) if dtype == "float64" else found.tolist() == values.tolist()
    if not dtype.startswith("u"):
        for field, tensor in with_remainders(part, torch.from_numpy(values)).items():
            assert tensor.tolist() == rows[field].tolist()


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (3,)), spaces.Box(0, 10**6, (3,), np.int64), whole_range("int16")]
)
def test_what_float32_can_hold_is_stored_as_that_alone(space):
    assert Layout.of(space, CHOICE, {}).fields == {"observation": ((3,), "float32")}


@pytest.mark.parametrize("kwargs", READINGS, ids=str)
@pytest.mark.thorough_after(2)
def test_a_small_difference_between_large_values_is_learned(kwargs):
    run = train_serially(env=Reading, env_kwargs=kwargs, **QUICK)
    assert run.episode_return > 0.8 and axiomrl.evaluate(run, 32)["mean_return"] == 1
    assert [axiomrl.load(run).act(cue) for cue in both_cues(**kwargs)] == [0, 1]


def in_vector_env(mode, num_envs):
    return gym.vector.SyncVectorEnv([partial(Reading, **TIME)] * num_envs, autoreset_mode=mode)


class InTorch(gym.vector.VectorWrapper):
    def __init__(self, num_envs):
        super().__init__(in_vector_env(gym.vector.AutoresetMode.NEXT_STEP, num_envs))

    def reset(self, **options):
        return torch.from_numpy(self.env.reset(**options)[0]), {}

    def step(self, actions):
        return *map(torch.from_numpy, self.env.step(actions.numpy())[:4]), {}


@pytest.mark.parametrize(
    "settings",
    [
        {"env": InTorch},
        {"algo": "dqn", "learning_starts": 300, "n_step": 1},
        {"env": lambda num_envs: in_vector_env(gym.vector.AutoresetMode.SAME_STEP, num_envs)},
        {"history": 2},
        {"rnn": "gru", "rnn_size": 8, "curiosity": "rnd"},
        {"algo": "dagger", "teacher": lambda seen: int(seen[0] > TIME["base"] + 5)},
    ],
    ids=["simulator", "replay", "same-step", "history", "recurrent", "teacher"],
)
@pytest.mark.thorough_after(2)
def test_it_is_learned_on_every_path(settings):
    run = train_serially(**QUICK | {"env": partial(Reading, **TIME)} | settings)
    assert axiomrl.load(run).act(np.stack(both_cues(**TIME))).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("kwargs", "history", "dtype"),
    [
        (TIME, 1, "float64"),
        ({"base": 0, "gap": 1}, 1, "float32"),
        (TIME, 2, "float64"),
        (READINGS[1], 1, "int64"),
    ],
    ids=str,
)
@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
@pytest.mark.thorough
def test_an_export_takes_the_envs_dtype_only_if_float32_would_lose_the_cue(kwargs, history, dtype, suffix):
    kwargs = kwargs | {"nested": False}
    run = train_serially(env=Reading, env_kwargs=kwargs, history=history, **QUICK)
    axiomrl_command("export", run.dir, "--output", f"policy.{suffix}")
    inputs = [np.stack(both_cues(**kwargs)).astype(dtype), np.zeros((2, 3), np.float32)][:history]
    if suffix == "pt2":
        actions = torch.export.load("policy.pt2").module()(*map(torch.from_numpy, inputs))[0]
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession("policy.onnx")
        actions = session.run(None, dict(zip(["observation", "state"], inputs, strict=False)))[0]
    assert actions.tolist() == [0, 1]


def test_an_ordinary_float64_is_normalised_as_ever_and_its_constants_survive_rounding():
    policy = make_policy(spaces.Box(-np.inf, np.inf, (2,), np.float64))
    (part,), (source,) = policy.layout.observations, policy.all_inputs
    values = torch.stack(
        [3 + 2 * torch.randn(4, 50, 1).double(), torch.full((4, 50, 1), 0.1).double() / 3], -1
    )
    for batch in values:
        policy.observe(with_remainders(part, batch) | {"valid": torch.ones(50, 1, dtype=torch.bool)})
    flat = values.view(-1, 2)
    expected = ((flat - flat.mean(0)) / flat.std(0, correction=0)).float() * torch.tensor([1, 0])
    torch.testing.assert_close(source(flat.float()), expected.nan_to_num(), atol=0.07, rtol=0)
    torch.testing.assert_close(source(*with_remainders(part, flat).values()), expected.nan_to_num())
    assert not source.needs_remainders


def test_a_constant_that_was_first_seen_as_float32_stays_a_constant():
    """As in a run of format 4 that is resumed."""
    policy = make_policy(spaces.Box(-np.inf, np.inf, (1,), np.float64))
    (part,), (source,) = policy.layout.observations, policy.all_inputs
    rows = with_remainders(part, torch.full((5, 2, 1), 9.8, dtype=torch.float64))
    for seen in [{part.field: rows[part.field]}] * 30 + [rows]:
        policy.observe(seen | {"valid": torch.ones(5, 2, dtype=torch.bool)})
    assert source(*rows.values()).abs().max() < 0.01 and not source.needs_remainders


@pytest.mark.parametrize(
    "kwargs", [{}, {"offset": 1.7e9, "dtype": "float64"}, {"offset": 2**60, "dtype": "int64"}], ids=str
)
@pytest.mark.thorough_after(1)
def test_hindsights_goals_reach_the_network_apart_when_the_envs_own_never_changes(kwargs):
    quick = {
        "algo": "dqn",
        "hindsight": True,
        "n_step": 1,
        "gamma": 0.9,
        "learning_starts": 300,
        "hidden": (32, 32),
    }
    quick |= {"num_envs": 16, "total_steps": 4000, "lr": 0.01, "target_rate": 0.2}
    env = FixedGoal(side=4, **kwargs)
    agent = axiomrl.load(train_serially(env=FixedGoal, env_kwargs=kwargs | {"side": 4}, **quick))
    seen = env.reset(seed=0)[0]  # in the near corner
    goals = {1: (0, 2), 0: (2, 0)}
    for axis, goal in goals.items():
        wanted = seen | {"desired_goal": seen["achieved_goal"] + np.array(goal, env.dtype)}
        assert env.MOVES[agent.act(wanted)][axis] == 1
        assert agent.value(wanted) == pytest.approx(-1, abs=0.4)


@pytest.mark.thorough
def test_hindsight_reaches_a_fixed_goal():
    settings = {"algo": "dqn", "hindsight": True, "n_step": 1, "gamma": 0.95, "total_steps": 30_000}
    run = axiomrl.train(env=FixedGoal, serial=True, device="cpu", **settings)
    assert axiomrl.evaluate(run, 20)["mean_return"] > -25  # never arriving gets -30


@pytest.mark.parametrize(
    ("dtype", "low", "high", "unit"),
    [
        *((dtype, 0, np.inf, 1) for dtype in ("int8", "int16", "int32", "int64")),
        ("int16", -np.inf, 0, 1),
        ("int16", -(2**15), 2**15 - 1, 1),
        ("uint16", 0, 2**16 - 1, 1),
        ("uint8", 0, 255, 127.5),
        ("int16", 0, 1000, 500),
    ],
)
def test_an_integer_action_is_scaled_by_its_declared_bounds_and_not_by_its_dtypes(dtype, low, high, unit):
    (part,) = ActionLayout.of(spaces.Box(low, high, (1,), dtype)).parts
    assert part.bounds[1].tolist() == [unit]
    if np.dtype(dtype).itemsize < 8:
        far = part.decode(np.array([[-1e12], [1e12]]))[:, 0]
        assert far.tolist() == [part.low[0], part.high[0]]  # clipped, and never wrapped around


def test_an_int16_order_with_no_bound_is_learned():
    run = train_serially(env=Order, env_kwargs={"dtype": "int16"}, **QUICK | {"total_steps": 6000})
    assert axiomrl.load(run).act([0]).tolist() == [5]
