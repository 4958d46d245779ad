"""A run with a replay goes on from the actor of an offline or an on-policy run, and from iql's critics."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms import IQL
from tests.algorithms.spies import joined, spy_on
from tests.running import latest_checkpoint, train_serially

ENV = {"env": "tests.toy_envs:EitherActions", "env_kwargs": {"box": True, "masked": False}}
SEEN = np.float32(np.random.default_rng(0).uniform(-1, 1, (200, 2)))


@pytest.fixture
def offline():
    """Its dataset's actions are the first element of the observation, doubled and clipped."""
    actions, ends = (2 * SEEN[:, :1]).clip(-1, 1), np.arange(200) % 5 == 4
    np.savez(
        "data.npz",
        observations=SEEN,
        actions=actions,
        rewards=30 * actions,
        terminals=ends,
        timeouts=0 * ends,
    )
    own = {
        "total_steps": 5000,
        "batch_size": 32,
        "hidden": 16,
        "lr": 0.02,
        "eval_episodes": 1,
        "eval_every": 10**6,
    }
    return train_serially(**ENV, algo="iql", dataset="data.npz", run_dir="offline", **own)


@pytest.mark.parametrize("algo", ["sac", "td3", "ddpg", "crossq"])
@pytest.mark.thorough_after(1)
def test_it_acts_as_the_offline_policy_did_while_its_critics_warm_up(algo, offline, monkeypatch):
    minibatches = spy_on(algo, monkeypatch)
    run = train_serially(algo=algo, init_from=offline.dir, learning_starts=150, batch_size=16)
    before, after = (axiomrl.load(each).act(SEEN) for each in (offline, run))
    assert run.gradient_steps > 0 and np.ptp(before) > 1.8
    np.testing.assert_allclose(after, before, atol=0.011)
    batch = joined(minibatches)
    assert np.corrcoef(batch.rows["observation"][:, 0], batch.action[:, 0])[0, 1] > 0.8  # none was random


def test_sac_starts_with_the_values_of_iqls_critics(offline):
    run = train_serially(algo="sac", init_from=offline.dir, total_steps=32)
    policy = axiomrl.load(offline).policy
    iql = IQL(policy.requires_grad_(), policy.settings)
    iql.load_state_dict(latest_checkpoint("offline")["algorithms"][0])
    started = axiomrl.load(run).policy
    parts, action = policy.prepare({"observation": torch.from_numpy(SEEN)}), torch.rand(200, 1)
    expected = policy.returns.restore(iql.critics(iql.critics.trunk(parts), action))
    assert_close(started.reward_unit.restore(started.critics(started.critics.trunk(parts), action)), expected)


@pytest.mark.thorough
def test_td3_explores_by_its_own_preset_and_its_settings_start_another_such_run(offline):
    train_serially(algo="td3", init_from=offline.dir, total_steps=32)
    again = axiomrl.train("run/config.yaml", run_dir="again")
    settings = axiomrl.load(again).policy.settings
    assert (settings.initial_std, settings.squash) == (0.1, "clip")


@pytest.mark.thorough
def test_a_network_of_another_shape_is_still_refused(offline):
    with pytest.raises(axiomrl.SettingsError, match="another kind of network"):
        train_serially(algo="flashsac", init_from=offline.dir)
