"""Recurrent policies that learn from a replay or a dataset: which steps they get, and with what memory."""

from collections import Counter
from copy import deepcopy

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms.parts.burn_in import Transitions, sequence_steps, transitions_in
from axiomrl.algorithms.parts.dataset_states import DatasetStates
from axiomrl.config.files import read_preset
from axiomrl.config.settings import Config
from axiomrl.models.carry import STAND_IN
from axiomrl.models.summary import summary
from axiomrl.replay.store import Carries, Replay
from tests.batches import CHOICE, VECTOR, acted_batch, make_algorithm, make_policy
from tests.crossing import settings_for
from tests.probes import Recall
from tests.replay.test_replay import NUMBERED, feed, stream
from tests.replay.test_sequences import STATE, PaidRecall, with_states
from tests.running import train_serially

SMALL = {"rnn": "gru", "rnn_size": 4, "hidden": 4, "rollout": 4, "burn_in": 2, "batch_size": 8}
SMALL |= {"learning_starts": 0, "replay_size": 100}


def picked_from_every_start(settings, rows, begins=True):
    replay = Replay(NUMBERED, 1000, carries=Carries(STATE, settings.rollout))
    rows = with_states(rows)
    rows["state"][np.append(begins, rows["final"][:-1])] = 0
    feed(replay, [rows], settings.rollout)
    starts = replay.rings["priority"].items.nonzero()[:, 0]
    return transitions_in(replay.sequences(starts, sequence_steps(settings)), ["observation"], settings)


@pytest.mark.parametrize(("burn_in", "n_step"), [(0, 1), (2, 3), (7, 2)])
def test_every_step_is_learned_from_after_its_burn_in_with_the_n_step_return_of_a_plain_loop(burn_in, n_step):
    rows = stream(0, 101, np.random.default_rng(0), ending=0.08)
    settings = Config(rollout=5, burn_in=burn_in, n_step=n_step, gamma=0.9, batch_size=500)
    batch = picked_from_every_start(settings, rows).minibatch
    numbers = batch.rows["observation"][:, 1].long().tolist()
    assert set(numbers) == set(np.flatnonzero(~rows["final"][:-1]))
    times = batch.rows.places // batch.rows.sequences["valid"].shape[1]
    for at, row in enumerate(numbers):
        start = row - int(times[at])
        assert times[at] >= burn_in or start == 0 or rows["final"][start - 1]
        total, end = 0, row
        while end < min(row + n_step, 100) and not rows["final"][end]:
            total += 0.9 ** (end - row) * rows["reward"][end]
            end += 1
        assert batch.action[at] == rows["action"][row].item()
        assert batch.reward[at] == pytest.approx(total, abs=1e-5)
        assert batch.discount[at] == pytest.approx(0.9 ** (end - row) * (not rows["terminated"][end]))
        assert batch.next_rows["observation"][at, 1] == end


def test_the_steps_of_a_long_episode_are_learned_from_equally_often():
    rows = stream(0, 41, np.random.default_rng(0), ending=0)
    batch = picked_from_every_start(Config(rollout=5, burn_in=3, batch_size=74), rows, False).minibatch
    assert Counter(batch.rows["observation"][:, 1].tolist()) == dict.fromkeys(range(3, 40), 2)


def test_sequences_that_end_within_their_burn_in_have_no_weight():
    rows = stream(0, 6, np.random.default_rng(0), ending=0)
    batch = picked_from_every_start(Config(rollout=5, burn_in=5, batch_size=4), rows, False).minibatch
    assert batch.weight.tolist() == [0] * 4


def test_a_sequence_has_the_error_of_r2d2_or_with_no_transition_the_mean():
    belongs = torch.tensor([[1, 1, 0], [0, 0, 0], [0, 0, 1]]).bool()
    errors = Transitions(None, belongs).errors_by_sequence(torch.tensor([1.0, -3, 5]))
    assert errors.tolist() == pytest.approx([0.9 * 3 + 0.1 * 2, 3, 5])


@pytest.mark.parametrize("rnn", ["lstm", "mingru", "transformer"])
def test_the_critics_of_sac_learn_with_the_memory_that_they_had_while_it_acted(rnn, monkeypatch):
    """The weights stay as they are, so unrolling from stored state must give the values of that time."""
    algorithm = make_algorithm("sac", actions=VECTOR, **SMALL | {"rnn": rnn, "rnn_size": 8, "n_step": 2})
    policy, checked = algorithm.policy, []
    batch = acted_batch(policy, rollout=4, columns=6) | {"column": torch.arange(6)[None]}
    acted = dict(zip(batch["observation"][..., 0].flatten().tolist(), batch["acted_value"].flatten()))  # noqa: B905

    def learn(minibatch):
        for rows in (minibatch.rows, minibatch.next_rows):
            parts = policy.prepare(rows)
            values = policy.critics(policy.critics.trunk(parts), policy.head(policy.actor(parts))).amin(0)
            assert_close(values, torch.stack([acted[key] for key in rows["observation"][:, 0].tolist()]))
        checked.append(minibatch)
        return minibatch.reward

    monkeypatch.setattr(algorithm, "learn", learn)
    monkeypatch.setattr(algorithm, "scales_rewards", False)
    monkeypatch.setattr(policy, "observe", lambda batch: None)
    algorithm.update(batch, 0)
    assert checked


def test_a_time_out_with_no_final_observation_bootstraps_from_the_value_of_its_last_step(monkeypatch):
    algorithm = make_algorithm("dqn", **SMALL, n_step=1)
    batch = acted_batch(algorithm.policy, rollout=4, columns=1, ending=0) | {
        "column": torch.zeros(1, 1).long()
    }
    batch["final"][-1] = True
    differences = set()

    def learn(minibatch):
        both = (minibatch.rows, minibatch.next_rows)
        now, following = (algorithm.policy.actor(algorithm.policy.prepare(rows)) for rows in both)
        differences.update(
            zip(minibatch.rows.places.div(2).int().tolist(), (now != following).any(1).tolist(), strict=True)
        )
        return minibatch.reward

    monkeypatch.setattr(algorithm, "learn", learn)
    algorithm.update(batch | {STAND_IN: batch["final"]}, 0)
    assert differences == {(2, True), (3, False)}


def dataset_of(policy, device="cpu"):
    """Episodes of 9 and of 13 steps, and their rows."""
    batch = acted_batch(policy, rollout=23, columns=1, ending=0) | {"column": torch.zeros(1, 1).long()}
    batch["final"][[9, 23]] = True
    dataset = Replay(policy.layout, 24, prioritized=True, device=device)
    dataset.add({name: values.to(device) for name, values in batch.items()})
    return dataset, batch


def test_a_dataset_gets_the_states_that_acting_through_its_episodes_gives():
    policy = make_policy(rnn="gru", rnn_size=4)
    dataset, batch = dataset_of(policy)
    states = DatasetStates(dataset, policy, stride=4)
    starts = dataset.draw(torch.rand(2, 500, dtype=torch.float64)).unique()
    assert starts.tolist() == [0, 4, 8, 10, 12, 16, 20]
    for _ in range(3):
        states.renew(starts)
    expected = [torch.zeros(1, policy.state_size)]
    for observation, is_final in zip(batch["observation"], batch["final"], strict=True):
        expected.append(policy.act({"observation": observation, "state": expected[-1]}).state * ~is_final)
    assert_close(states.at(starts)["state"][0], torch.cat(expected)[starts])


def test_the_summary_puts_the_mlp_of_twin_critics_after_their_core():
    lines = summary(make_algorithm("sac", actions=VECTOR, **SMALL).policy).splitlines()
    assert lines[-2:] == ["  critics: then gru 4", "  critics: then MLP 4"]


def test_hindsight_is_refused_with_a_core():
    with pytest.raises(axiomrl.SettingsError, match=r"--rnn.*--hindsight"):
        axiomrl.train(**settings_for("dqn", "--hindsight"), rnn="gru", run_dir="run")


def test_a_core_gets_its_own_part_of_a_preset_over_that_of_the_family():
    assert read_preset("minatar", "dqn")["rollout"] < read_preset("minatar", "dqn", "gru")["rollout"]
    assert read_preset("minatar", "dqn", "none") == read_preset("minatar", "dqn")


def trained_weights(algo, device, **settings):
    """After a few updates with priorities, n-step returns and a dataset."""
    torch.manual_seed(0)
    settings |= SMALL | {"replay_ratio": 1 / 8, "prioritized": True, "n_step": 2}
    algorithm = make_algorithm(algo, actions=VECTOR if algo == "td3" else CHOICE, device=device, **settings)
    actor = deepcopy(algorithm.policy).cpu()
    algorithm.dataset, _ = dataset_of(actor, device)
    batches = [acted_batch(actor, 4, 4, ending=0) | {"column": torch.arange(4)[None]} for _ in range(4)]
    for batch in batches:
        algorithm.update({name: values.to(device) for name, values in batch.items()}, 0)
        if device == "cuda":
            torch.cuda.synchronize()
    assert algorithm.gradient_steps > 2
    return algorithm.policy.state_dict()


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ["dqn", pytest.param("bc", marks=pytest.mark.thorough)])
def test_a_graph_trains_a_recurrent_policy_as_eager_code_does(algo):
    assert_close(*(trained_weights(algo, "cuda", cuda_graphs=is_on) for is_on in (True, False)))


@pytest.mark.thorough
@pytest.mark.parametrize("algo", ["dqn", "rainbow", "td3", "bc"])
def test_compiled_code_trains_a_recurrent_policy_as_torch_does(algo):
    quiet = {"rainbow": {"noisy": False}, "td3": {"target_noise": 0}}.get(algo, {})
    found = (trained_weights(algo, "cpu", compile=is_on, **quiet) for is_on in (True, False))
    assert_close(*found, atol=1e-3, rtol=1e-3)


class BoxRecall(PaidRecall):
    action_space = gym.spaces.Box(-1, 1, (1,))

    def score(self, action):
        return 1 - abs(float(action[0]) - 0.8 * (self.cue - 1))


@pytest.mark.thorough
@pytest.mark.parametrize("algo", ["dqn", "rainbow", "sac", "td3"])
def test_a_cue_is_recalled_for_longer_than_a_sequence_lasts(algo):
    """Without memory, the best return is 0.4, or 0.52 with Box actions."""
    settings = {"algo": algo, "env": BoxRecall if algo in ("sac", "td3") else PaidRecall, "rnn": "gru"}
    settings |= {"rnn_size": 16, "hidden": 32, "rollout": 4, "burn_in": 2, "num_envs": 8, "batch_size": 64}
    settings |= {"gamma": 0.5, "n_step": 1, "lr": 0.005, "learning_starts": 200, "replay_ratio": 0.3}
    train_serially(**settings, total_steps=8000)
    assert axiomrl.evaluate("run", episodes=30)["mean_return"] > 0.85


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_bc_recalls_a_cue_for_longer_than_a_sequence_lasts(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    env, episodes = Recall(), []
    for seed in range(30):
        first = env.reset(seed=seed)[0]
        seen, rewards, ends, cuts, _ = map(list, zip(*map(env.step, [env.cue] * 10), strict=True))
        steps = {
            "actions": np.full(10, env.cue),
            "rewards": rewards,
            "terminations": ends,
            "truncations": cuts,
        }
        episodes.append(EpisodeBuffer(observations=np.stack([first, *seen]), **steps))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers("recall-v0", episodes, **spaces)
    settings = {"algo": "bc", "dataset": "recall-v0", "env": Recall, "rnn": "gru", "rollout": 3, "burn_in": 1}
    train_serially(**settings, batch_size=64, total_steps=20_000, eval_every=10**6)
    assert axiomrl.evaluate("run", episodes=30)["mean_return"] == pytest.approx(1)
