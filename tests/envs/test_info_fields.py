"""Numbers of each step's info reach a batch beside that step's reward, from every kind of env."""

from functools import partial

import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import axiomrl
from tests.algorithms.spies import joined, spy_on
from tests.limited_tasks import Toll
from tests.running import train_serially
from tests.toy_games import EitherTeam

FIELDS = {"info_fields": ["cost", "at/step"], "rollout": 16, "total_steps": 260}


def tolls(num_envs, mode):
    return SyncVectorEnv([partial(Toll, 3.0)] * num_envs, autoreset_mode=AutoresetMode(mode))


class TollSimulator(gym.vector.VectorEnv):
    """Toll, as tensors. Like Isaac Lab, it resets in the same step and has one info for all."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = Toll.observation_space, Toll.action_space

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.steps = num_envs, torch.zeros(num_envs, device=device)

    def reset(self, *, seed=None, options=None):
        return self.steps.zero_()[:, None].clone(), {}

    def step(self, action):
        info = {"cost": 3.0 * action, "at": {"step": self.steps.clone()}}
        self.steps = (self.steps + 1) % 20
        return self.steps[:, None].clone(), action.float(), self.steps == 0, self.steps < 0, info


class TollTeam(EitherTeam):
    def __init__(self):
        self.envs = {agent: Toll(3.0) for agent in self.possible_agents}


ENVS = {
    "single": {"env": Toll, "env_kwargs": {"toll": 3.0}},
    "same step": {"env": tolls, "env_kwargs": {"mode": "SameStep"}},
    "simulator": {"env": TollSimulator},
    "agents": {"env": TollTeam},
    "next step": {"env": tolls, "env_kwargs": {"mode": "NextStep"}},
    "no autoreset": {"env": tolls, "env_kwargs": {"mode": "Disabled"}},
    "processes": {"env": Toll, "env_kwargs": {"toll": 3.0}, "serial": False, "num_workers": 2},
}


def lines_up(policy, batch, output):
    """An extra loss that fails the run unless each valid row has the numbers of its own step."""
    valid = batch["valid"]
    assert batch["info/cost"][valid].equal(3 * batch["action"][..., 0][valid])
    assert batch["info/at/step"][valid].equal(batch["observation"][..., 0][valid])
    return {"latest": batch["info/at/step"].max() + 0 * output.value}


@pytest.mark.parametrize("kind", ENVS)
@pytest.mark.thorough_after(4)
def test_an_extra_loss_reads_each_steps_own_numbers(kind):
    run = train_serially(**FIELDS, **ENVS[kind], extra_loss=lines_up, minibatches=1)
    assert (run.status, run.restarts) == ("finished", 0) and run.metrics[-1]["extra_loss/latest"] > 10


@pytest.mark.gpu
@pytest.mark.thorough
def test_they_come_from_a_simulator_on_a_gpu():
    run = train_serially(**FIELDS, env=TollSimulator, device="cuda", extra_loss=lines_up, minibatches=1)
    assert (run.status, run.restarts) == ("finished", 0) and run.metrics[-1]["extra_loss/latest"] > 10


def test_they_come_back_from_a_replay(monkeypatch):
    minibatches = spy_on("dqn", monkeypatch)
    train_serially(**FIELDS, **ENVS["single"], algo="dqn", learning_starts=100, batch_size=16)
    batch = joined(minibatches)
    assert batch.rows["info/cost"].equal(3 * batch.action[:, 0])
    assert batch.rows["info/at/step"].equal(batch.rows["observation"][:, 0])


@pytest.mark.parametrize("kind", list(ENVS)[:4])
@pytest.mark.thorough_after(2)
def test_a_key_that_a_step_lacks_ends_the_run_by_name(kind):
    with pytest.raises((axiomrl.RunError, axiomrl.SettingsError), match=r"'cots'.*'cost'"):
        train_serially(**ENVS[kind], cost_key="cots", cost_limit=1)
