import io

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.single import LoopedEnvs
from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.experiment.playing.agent import Agent, trained_policy
from axiomrl.shared.counters import Counters
from axiomrl.storage.checkpoints import Checkpoint
from tests.batches import make_policy
from tests.toy_envs import Spaces

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
float_bounds = st.sampled_from(
    [(-1, 1), (0.1, 0.3), (-np.inf, np.inf), (2, np.inf), (-np.inf, -3), (5, 5), (-1e30, 1e30)]
)
whole_dtypes = st.sampled_from([np.int8, np.int32, np.int64])
leaves = st.one_of(
    st.builds(
        lambda b, s, d: spaces.Box(d(b[0]), d(b[1]), s, d),
        float_bounds,
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(spaces.Box, st.just(1), st.integers(1, 9), shapes, whole_dtypes | st.just(np.uint8)),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3), dtype=whole_dtypes),
    st.builds(spaces.MultiBinary, st.integers(1, 3) | shapes.filter(len)),
    st.builds(
        lambda shape, start, dtype: spaces.MultiDiscrete(
            1 + np.arange(np.prod(shape)).reshape(shape) % 4, dtype, start=np.full(shape, start)
        ),
        shapes.filter(len),
        st.integers(-2, 2),
        whole_dtypes,
    ),
)
images = st.sampled_from([(8, 9, 3), (1, 8, 8)]).map(lambda shape: spaces.Box(0, 255, shape, np.uint8))


def nests(of):
    def nest(children):
        keyed = st.dictionaries(st.sampled_from(["b", "a", "a b", "é"]), children, min_size=1, max_size=3)
        return st.lists(children, min_size=1, max_size=3).map(spaces.Tuple) | keyed.map(
            lambda d: spaces.Dict(**d)
        )

    return st.recursive(of, nest, max_leaves=5)


@given(nests(leaves | images), nests(leaves))
def test_any_nest_of_spaces_is_stepped_with_members_of_its_action_space(observations, actions):
    policy = make_policy(observations, actions, hidden=[4], initial_std=5)
    policy_map = PolicyMap.single(policy.layout)
    envs = LoopedEnvs(
        lambda: Spaces(observations, actions), False, policy_map, range(3), np.random.default_rng(0)
    )
    rows = envs.start()
    for _ in range(3):
        action = policy.act({name: torch.from_numpy(each) for name, each in rows.items()}).action
        assert not envs.step(action.detach().numpy(), rows).faults


@pytest.mark.thorough
@given(nests(leaves), nests(leaves))
def test_any_nest_of_spaces_survives_a_checkpoint(tmp_path_factory, observations, actions):
    policy, file = (
        make_policy(observations, actions, hidden=[4]),
        tmp_path_factory.mktemp("nest") / "step-0.pt",
    )
    content = Checkpoint(
        Config(hidden=[4]),
        PolicyMap.single(policy.layout),
        Counters(),
        [{"kind": policy.kind, "policy": policy.state_dict()}],
        {},
    ).to_bytes()
    file.write_bytes(content)
    assert torch.load(io.BytesIO(content), weights_only=True)["format_version"] == 5
    assert Checkpoint.read(file).policy_map.layouts == [policy.layout]
    observations.seed(0)
    assert actions.contains(Agent(trained_policy(Checkpoint.read(file))).act(observations.sample()))


@given(nests(leaves))
def test_batched_actions_are_members_of_the_batched_space(actions):
    from gymnasium.vector.utils import batch_space, iterate

    layout = ActionLayout.of(actions)
    batched = layout.batched(np.zeros((2, layout.size), np.float32))
    assert batch_space(actions, 2).contains(batched)
    assert len(list(iterate(batch_space(actions, 2), batched))) == 2


def test_the_policys_range_fills_a_box_and_is_clipped_to_it():
    layout = ActionLayout.of(spaces.Box(np.float32([0, -np.inf, 1]), np.float32([5, np.inf, np.inf])))
    actions = layout.batched(np.float32([[-1, -1, -1], [0, 0, 0], [3, 3, 3]]))
    assert actions.tolist() == [[0, -1, 1], [2.5, 0, 1], [5, 3, 4]]


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (
            spaces.Dict(net=spaces.Graph(spaces.Discrete(2), None)),
            spaces.Discrete(2),
            r'observation\["net"\] is a Graph',
        ),
        (
            spaces.Discrete(2),
            spaces.Tuple([spaces.Sequence(spaces.Discrete(2))]),
            r"action\[0\] is a Sequence",
        ),
        (spaces.Discrete(2), spaces.Text(4), "action is a Text"),
        (spaces.Text(4), spaces.Discrete(2), "no numeric part"),
    ],
)
def test_spaces_that_cannot_be_handled_are_refused_by_name(observations, actions, message):
    with pytest.raises(SettingsError, match=message):
        Layout.of(observations, actions, {})


@pytest.mark.parametrize(
    "mask",
    [
        [1, 0, 0, 1, 0, 1, 1],
        {"turn": (np.int8([0, 1]), np.int8([0, 1, 1])), "move": np.int8([1, 0]), "aim": None},
    ],
)
def test_a_mask_may_be_flat_or_nested_as_the_action_space_is(mask):
    actions = spaces.Dict(move=spaces.Discrete(2), aim=spaces.Box(0, 1), turn=spaces.MultiDiscrete([2, 3]))
    layout = Layout.of(spaces.Discrete(2), actions, {"action_mask": mask})
    rows = layout.empty_rows(1)
    layout.write(rows, 0, 1, {"action_mask": mask})
    assert rows["action_mask"].tolist() == [[1, 0, 0, 1, 0, 1, 1]]
    with pytest.raises(ValueError, match="has 3 flags, but the action space has 7"):
        layout.write(rows, 0, 1, {"action_mask": [1, 1, 1]})
