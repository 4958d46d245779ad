"""What reaches the learner, through real processes."""

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from axiomrl.config.settings import Config
from axiomrl.sampling.plan import Plan
from tests.runtime.recording import RecordingInStep, by_env, record

UNEVEN = {"num_envs": 7, "num_workers": 2, "rollout": 4, "total_steps": 2000}


@pytest.mark.parametrize(
    "settings",
    [
        {"inference": "central", "batch_size": 20, "env": "tests.toy_envs:WithoutTorch"},
        {"inference": "local", "batch_size": 44, "env": "tests.toy_envs:WithoutTorch"},
        {"num_workers": 3, "inference_workers": 2, "plan": {"stagings": 2}, "seconds_per_update": 0.005},
        {"serial": True, "batch_size": 8},
    ],
    ids=["central, with no torch in workers", "local, with none either", "as for a GPU", "serial"],
)
@pytest.mark.thorough_after(1)
def test_every_step_arrives_once_and_in_order(settings):
    earlier_children = psutil.Process().children()
    batches, reports, restarts = record(**UNEVEN | settings)
    observations, rewards, actions, finals = (
        by_env(batches, name) for name in ("observation", "reward", "action", "final")
    )
    assert (len(observations), restarts) == (7, 0)
    for number, seen in observations.items():
        assert seen.tolist() == [[number, count] for count in range(len(seen))]
        acted = ~finals[number]
        assert np.array_equal(rewards[number][acted], (seen[:, 1] + actions[number][:, 0] / 2)[acted])
    assert all(
        np.array_equal(batch["observation"][-1], batch["observation"][-2] + [0, 1]) for batch in batches
    )
    assert reports[-1]["steps"] == sum((~final).sum() for final in finals.values())
    assert set(psutil.Process().children()) <= set(earlier_children)


def test_large_batches_are_gathered_whole_by_several_threads(monkeypatch):
    monkeypatch.setattr("axiomrl.sources.slots.LARGE_BYTES", 0)
    batches, _, _ = record(**UNEVEN | {"total_steps": 200}, serial=True, plan={"stagings": 2})
    for number, seen in by_env(batches, "observation").items():
        assert seen.tolist() == [[number, count] for count in range(len(seen))]
    assert len(batches) > 5


def lags(batches):
    return np.concatenate(
        [(version - batch["version"])[batch["valid"]] for version, batch in enumerate(batches)]
    )


@pytest.mark.thorough
def test_a_synchronous_algorithm_learns_only_from_its_current_policy():
    batches, _, _ = record(**UNEVEN, algo=RecordingInStep, inference="central", batch_size=56)
    assert set(lags(batches)) == {0}


@pytest.mark.thorough
def test_a_slow_learner_holds_the_sampler_back_and_the_lag_is_reported():
    batches, reports, _ = record(0.02, **UNEVEN | {"num_workers": 1}, inference="local")
    assert lags(batches).max() == 1 == max(report["max_policy_lag"] for report in reports)
    assert reports[-1]["stale_steps"] == 0


def test_rows_older_than_the_limit_are_masked_and_counted():
    batches, reports, _ = record(**UNEVEN, serial=True, batch_size=4, max_policy_lag=2)
    assert set(lags(batches)) == {0, 1, 2}
    masked = sum((~batch["final"][:-1] & ~batch["valid"][:-1]).sum() for batch in batches)
    assert reports[-1]["stale_steps"] == masked > 0


@pytest.mark.thorough
def test_a_broken_episode_ends_as_a_truncation_and_the_other_envs_go_on():
    kwargs = {"length": 1000, "fail_at": 30}
    batches, _, restarts = record(
        **UNEVEN | {"total_steps": 600}, env_kwargs=kwargs, rnn="gru", max_restarts=99
    )
    assert restarts >= 7
    for batch in batches:
        valid, observation = batch["valid"][:-1], batch["observation"]
        assert np.array_equal(observation[1:][valid], observation[:-1][valid] + [0, 1])
        assert np.array_equal(batch["final"][:-1], observation[:-1, :, 1] == 30)
        assert not batch["terminated"].any()
        assert np.array_equal(~batch["state"][0].any(1), observation[0, :, 1] == 0)


@given(st.integers(1, 40), st.integers(0, 100), st.integers(1, 200), st.sampled_from(["central", "local"]))
def test_a_plan_gives_each_env_one_group_and_holds_more_than_a_batch(workers, extra, trajectories, inference):
    envs = workers + extra
    config = Config(
        num_workers=workers, num_envs=envs, rollout=2, batch_size=2 * trajectories, inference=inference
    )
    plan = Plan.of(config, columns_per_env=1, synchronous=False, cpus=64)
    assert [env for groups in plan.workers for group in groups for env in plan.groups[group]] == list(
        range(envs)
    )
    assert min(plan.widths) >= 1
    assert len(plan.workers[-1]) == (2 if inference == "central" and extra else 1)
    assert plan.slots_per_group * envs >= trajectories + max(plan.widths)
