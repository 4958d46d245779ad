"""Mirror images of trajectories: their values, their recurrent states, and what is learned from them."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms.addons.mirror import Mirror
from axiomrl.algorithms.addons.symmetry import IMAGE
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from tests.algorithms.spies import joined, spy_on
from tests.batches import VECTOR, acted_batch, make_algorithm
from tests.limited_tasks import OneSide, mirror_line
from tests.running import train_serially

COLUMNS = {"column": torch.arange(6)[None]}


def swap_sides(observation, action):
    (choices, force), (left, right) = action, (observation["left"], observation["right"])
    return {"left": right, "right": -left}, (
        torch.stack([2 - choices[:, 1], 2 - choices[:, 0]], 1),
        10 - force,
    )


def test_history_the_last_action_and_masks_are_mirrored_by_the_same_function():
    observations = spaces.Dict(left=spaces.Box(-9, 9, (1,)), right=spaces.Box(-9, 9, (1,)))
    actions = spaces.Tuple((spaces.MultiDiscrete([3, 3]), spaces.Box(0, 20, (1,))))
    layout = Layout.of(observations, actions, {"action_mask": None}).stacked(2, last_action=True)
    rows = {
        'observation["left"]': [[[1.0], [2]]],
        'observation["right"]': [[[3.0], [4]]],
        "last action": [[7, 1, 0, 0, -1.0]],  # the reward, a flag, both choices and a force of 0
        "action_mask": [[True, False, False, True, True, False]],
        "action": [[0, 1, 0.5]],  # a force of 15
    }
    found = Mirror(Config(symmetry=swap_sides), layout)(
        {name: torch.tensor(own) for name, own in rows.items()}
    )
    assert {name: values.tolist() for name, values in found.items()} == {
        'observation["left"]': [[[3], [4]]],
        'observation["right"]': [[[-1], [-2]]],
        "last action": [[7, 1, 2, 2, 0]],
        "action_mask": [[False, True, True, False, False, True]],
        "action": [[1, 2, -1.5]],
    }


def test_a_float64_observation_keeps_its_digits():
    layout = Layout.of(spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Discrete(3), {})
    layout.write(rows := layout.empty_rows(1), 0, np.array([1e9 + 0.125]), {})
    rows = {name: torch.from_numpy(values) for name, values in rows.items()} | {"action": torch.zeros(1, 1)}
    found = Mirror(Config(symmetry=mirror_line), layout)(rows)
    assert sum(found[name].item() for name in layout.fields) == -1e9 - 0.125


def test_a_mirrored_sample_has_the_originals_reward_and_log_probability():
    algorithm = make_algorithm("ppo", symmetry=mirror_line)
    batch, symmetry = acted_batch(algorithm.policy), algorithm._addons["symmetry"]
    doubled, valid = symmetry.prepared(symmetry.before_update(batch, 0)), batch["valid"]
    images = batch | {"observation": -batch["observation"], "action": 2 - batch["action"]}
    for name in ("observation", "action", "reward", "log_prob", "valid"):
        assert doubled[name][:, :6].equal(batch[name])
        assert doubled[name][:, 6:][valid].equal(images[name][valid])


def test_a_mirrored_trajectory_starts_from_the_state_that_its_own_past_leads_to():
    algorithm = make_algorithm("ppo", symmetry=mirror_line, rnn="gru", rnn_size=4)
    policy, symmetry = algorithm.policy, algorithm._addons["symmetry"]
    first, second = (acted_batch(policy, ending=0) | COLUMNS for _ in range(2))
    first["episode_start"][0] = second["episode_start"][0, 5] = True
    symmetry.before_update(first, 0)
    state = torch.zeros(6, policy.state_size)
    for seen in first["observation"][:-1]:
        state = policy.act({"observation": -seen, "state": state}).state
    state[5] = 0
    assert_close(symmetry.before_update(second, 0)[IMAGE + "state"][0], state.detach())


def test_the_loss_is_hubers_on_the_gap_between_the_two_log_probabilities():
    algorithm = make_algorithm("ppo", VECTOR, symmetry=mirror_line, symmetry_loss=2, symmetry_samples=False)
    policy, symmetry = algorithm.policy, algorithm._addons["symmetry"]
    policy.head.choices.logits.weight.data *= 300
    batch = symmetry.before_update(acted_batch(policy), 0)
    mirrored = policy(batch | {"observation": -batch["observation"], "action": 2 - batch["action"]}).log_prob
    expected = 2 * torch.nn.functional.huber_loss(mirrored, batch["log_prob"], reduction="none")
    (term,) = symmetry.terms(policy, batch, policy(batch), None)
    assert_close(term[batch["valid"]], expected[batch["valid"]])


def test_a_replay_gets_whole_mirrored_steps_and_they_earn_no_gradient_steps(monkeypatch):
    minibatches = spy_on("dqn", monkeypatch)
    own = {"learning_starts": 100, "batch_size": 16, "replay_ratio": 0.25, "n_step": 1}
    run = train_serially(algo="dqn", env=OneSide, symmetry=mirror_line, **own)
    batch = joined(minibatches)
    seen, following = batch.rows["observation"], batch.next_rows["observation"]
    assert (following[:, 0] - seen[:, 0]).equal(0.25 * (batch.action[:, 0] - 1))
    assert 0.35 < (seen[:, 1] < 0).float().mean() < 0.65 and run.gradient_steps == (run.steps - 100) // 4


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda observation, action: -observation, "must return the observation and the action"),
        (lambda observation, action: (observation[:, :1], action), r"observation of the shape \[3, 1\]"),
        (lambda observation, action: (observation.copy(), action), "fails on a batch.*AttributeError"),
        (lambda observation, action: (observation, action + 3), "outside its space"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_at_the_start(function, words):
    with pytest.raises(axiomrl.SettingsError, match=f"--symmetry.*{words}"):
        train_serially(env=OneSide, symmetry=function)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"symmetry_samples": False, "symmetry_loss": 1},
        {"rnn": "gru", "rollout": 8, "env_kwargs": {"shown": 1}},
    ],
)
def test_the_side_that_was_never_trained_on_is_solved_too(settings):
    run = axiomrl.train(env=OneSide, symmetry=mirror_line, total_steps=150_000, serial=True, **settings)
    assert axiomrl.evaluate(run, 30, env_kwargs={"side": -1})["mean_return"] > 9
