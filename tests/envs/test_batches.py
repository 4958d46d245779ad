import gymnasium as gym
import numpy as np
import pytest
import torch

from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.errors import SettingsError
from axiomrl.sources.trajectories import SpareRows, as_trajectories
from tests.toy_envs import Counting

COUNTING = "tests.toy_envs:Counting"
MODES = ["loop", "NextStep", "SameStep", "Disabled"]


def stepped(mode, steps, count=2, stagger=False, env=COUNTING, **kwargs):
    """The rows of one long rollout as the learner gets them, the outcome of each step, and the episodes."""
    if mode != "loop":
        env, kwargs = "tests.toy_envs:vectorized", {"env": env, "mode": mode, **kwargs}
    source = EnvSource.probe(Config(env=env, env_kwargs=kwargs))
    envs = source.batch(range(count), np.random.default_rng(0), stagger=stagger)
    rows, outcomes = [envs.start()], []
    for _ in range(steps):
        rows.append(envs.empty_row())
        outcomes.append(envs.step(np.ones((count, 1), np.float32), rows[-1]))
        rows[-2]["final"][list(outcomes[-1].broken)] = True
    stored = {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]}
    stored["reward"] = torch.tensor(np.array([*(outcome.reward for outcome in outcomes), np.zeros(count)]))
    stored["valid"] = torch.nn.functional.pad(~stored["final"][:-1], (0, 0, 0, 1))
    batch = as_trajectories(stored, [], SpareRows(steps))
    return {name: values.numpy() for name, values in batch.items()}, outcomes, envs.book.close().listed()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("truncate", [False, True])
def test_every_transition_leads_to_its_true_next_observation(mode, truncate):
    batch, _, _ = stepped(mode, 12, length=3, truncate=truncate)
    acted, counts = batch["valid"][:-1], batch["observation"][..., 1]
    assert acted.shape[1] == 2
    assert np.array_equal(counts[1:][acted], counts[:-1][acted] + 1)
    assert np.array_equal(batch["reward"][:-1][acted], counts[:-1][acted] + 0.5)
    ends = counts % 4 == 3  # an episode shows four observations
    assert np.array_equal(batch["final"], ends)
    assert np.array_equal(batch["terminated"], ends & (not truncate))
    assert np.array_equal(batch["episode_start"], counts % 4 == 0)
    assert acted.sum() == (18 if mode in ("loop", "NextStep") else 24)


@pytest.mark.parametrize("mode", MODES)
def test_episodes_are_reported_with_the_numbers_in_their_last_info(mode):
    episodes = [episode for episode in stepped(mode, 7, length=3)[2] if episode.env == 1]
    assert [each[:3] for each in episodes] == [
        (total, 3, {"age": 3, "nested/won": 1}) for total in (4.5, 16.5)
    ]


@pytest.mark.parametrize("mode", MODES)
def test_an_env_that_raises_is_rebuilt_and_its_episode_is_not_reported(mode):
    batch, outcomes, episodes = stepped(mode, 3, count=1, length=9, fail_at=2)
    (fault,) = outcomes[2].faults
    assert (fault.envs, fault.step, str(fault.error)) == (range(1), 3, "the counter jammed")
    assert 0 in outcomes[2].broken and episodes == []
    assert batch["observation"][:, 0, 1].tolist() == [0, 1, 2, 0]
    assert batch["final"][:, 0].tolist() == [False, False, True, False]
    assert batch["episode_start"][:, 0].tolist() == [True, False, False, True]


@pytest.mark.parametrize("mode", ["loop", "NextStep"])
def test_nan_is_a_fault_that_names_its_key_and_never_stays_in_a_row(mode):
    batch, outcomes, _ = stepped(mode, 2200, count=1, env="tests.probes:Faulty", fault="nan")
    assert [str(fault.error) for each in outcomes for fault in each.faults] == ["NaN in observation"]
    assert np.isfinite(batch["observation"]).all()


def test_a_discrete_observation_outside_its_space_is_a_fault():
    batch, outcomes, _ = stepped("loop", 2, count=1, env="tests.toy_envs:LeavesItsSpace")
    assert str(outcomes[1].faults[0].error) == "3, which is outside its space, in observation"
    assert batch["observation"].max() == 0


def test_terminated_wins_over_truncated():
    assert stepped("loop", 1, count=1, env="tests.envs.test_batches:both_flags")[0]["terminated"][1, 0]


def both_flags():
    return gym.wrappers.TimeLimit(Counting(length=1), 1)


@pytest.mark.parametrize("declared", [True, False])
def test_envs_of_fixed_length_are_staggered_and_cut_episodes_are_not_reported(declared):
    gym.register("Fixed-v0", COUNTING, max_episode_steps=50 if declared else None)
    batch, _, episodes = stepped("loop", 200, count=16, stagger=True, env="Fixed-v0", length=50)
    del gym.registry["Fixed-v0"]
    assert batch["final"][110:].sum(1).max() == 1
    assert {episode.length for episode in episodes} == {50}


@pytest.mark.parametrize(
    ("settings", "native"),
    [
        ({}, True),
        ({"vectorize": "loop"}, False),
        ({"wrappers": "tests.toy_envs:doubled_reward"}, False),
        ({"env": "Acrobot-v1"}, False),
        ({"num_envs": 15}, False),
        ({"env": "tests.torch_parts:TensorQuiz"}, True),
    ],
)
def test_auto_takes_the_native_vector_env_where_it_can(settings, native):
    assert EnvSource.probe(Config(**settings)).maker.native == native


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "unknown env 'CartPol-v1'.*CartPole"),
        ({"env": "no_such_module:Env"}, "cannot import no_such_module"),
        ({"env": "missing.py:Env"}, "there is no file"),
        ({"env": "tests.probes:Quizz"}, "did you mean 'Quiz'"),
        ({"env": "builtins:object"}, "must make a Gymnasium or PettingZoo env"),
        ({"env": "Acrobot-v1", "vectorize": "native"}, "use --vectorize loop"),
        ({"env": "tests.toy_envs:graph_observations"}, "Graph"),
        ({"env_kwargs": {"colour": 1}}, "(?s)colour.*--env-kwargs"),
    ],
)
def test_a_wrong_env_is_refused_with_the_way_out(settings, message):
    with pytest.raises(SettingsError, match=message):
        EnvSource.probe(Config(**settings))


class EndsInNan(Counting):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation * (np.nan if truncated else 1), reward, terminated, truncated, info


@pytest.mark.parametrize("mode", MODES)
def test_nan_in_a_final_observation_is_a_fault(mode):
    batch, outcomes, _ = stepped(mode, 3, count=1, env=f"{__name__}:EndsInNan", length=2, truncate=True)
    assert [str(fault.error) for fault in outcomes[1].faults] == ["NaN in observation"]
    assert np.isfinite(batch["observation"]).all()
