"""What reaches the learner from envs with many agents."""

import numpy as np
import pytest
import torch

from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.storage.checkpoints import open_checkpoint
from tests.runtime.recording import record

SMALL = {"num_envs": 3, "rollout": 5, "total_steps": 600, "run_dir": "run", "max_policy_lag": 100}


def moves_by_agent(batches):
    """For each agent's number: its count, action, reward, next count, and how the next row ends."""
    moves = {}
    for batch in batches:
        for row, column in zip(*np.nonzero(batch["valid"]), strict=True):
            now, then = (row, column), (row + 1, column)
            number, count = batch["observation"][now]
            assert batch["observation"][then][0] == number
            move = (count, *batch["action"][now], batch["reward"][now], batch["observation"][then][1])
            moves.setdefault(number, []).append((*move, batch["terminated"][then]))
    return [np.array(sorted(each)).T for each in moves.values()]


@pytest.mark.parametrize(
    ("game", "placement", "moves_per_episode"),
    [
        ("Relay", {"serial": True}, {6, 2, 3}),
        ("Turns", {"serial": True}, {2, 5}),
        ("Turns", {"num_workers": 2, "inference": "central", "batch_size": 10}, {2, 5}),
    ],
)
@pytest.mark.thorough_after(1)
def test_a_column_holds_each_decision_of_its_agent_once_with_its_reward(game, placement, moves_per_episode):
    batches, reports, _ = record(env=f"tests.toy_games:{game}", **SMALL, **placement)
    lengths, moves = set(), moves_by_agent(batches)
    for counts, actions, rewards, next_counts, terminated in moves:
        length = int(np.argmax(np.diff(counts) > 1)) + 1  # the count skips an episode's final observation
        lengths.add(length)
        assert counts.tolist() == [at + at // length for at in range(len(counts))]
        assert np.array_equal(rewards, counts + actions / 2)
        assert np.array_equal(next_counts, counts + 1)
        dies = game == "Turns" or length == 2
        assert terminated.tolist() == [dies and at % length == length - 1 for at in range(len(counts))]
    assert lengths == moves_per_episode
    assert len(moves) == 3 * len(moves_per_episode)
    assert reports[-1]["steps"] == sum(each.shape[1] for each in moves)


@pytest.mark.parametrize("game", ["Relay", "Turns"])
def test_acting_and_learning_agree_on_each_agents_recurrent_state(game):
    batches, _, _ = record(env=f"tests.toy_games:{game}", serial=True, rnn="lstm", minibatches=1, **SMALL)
    checkpoint = open_checkpoint("run")
    policy = trained_policy(checkpoint)
    for batch in batches:
        judged = policy({name: torch.from_numpy(each) for name, each in batch.items()}).log_prob.detach()
        assert judged.numpy()[batch["valid"]] == pytest.approx(batch["log_prob"][batch["valid"]], abs=2e-6)
    assert np.ptp(batches[-1]["log_prob"][batches[-1]["valid"]]) > 1e-3


@pytest.mark.thorough
def test_a_broken_game_is_rebuilt_and_teaches_nothing_false(caplog):
    settings = SMALL | {"env_kwargs": {"fail_at": 29}, "num_workers": 1, "total_steps": 300}
    batches, _, restarts = record(env="tests.toy_games:Relay", **settings)
    assert restarts >= 3
    assert "returned NaN in the reward" in caplog.text
    for counts, actions, rewards, next_counts, _ in moves_by_agent(batches):
        assert np.array_equal(rewards, counts + actions / 2)
        assert np.array_equal(next_counts, counts + 1)
