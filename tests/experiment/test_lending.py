"""What --init-from and --teacher take from another run, they take by name."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import axiomrl
from tests.running import train_serially

STILL = {"lr": 1e-12, "total_steps": 1, "minibatches": 1}
SEEN = {key: np.float32([value]) for key, value in {"cue": 0.5, "noise": -0.25, "bias": 1}.items()}


class Keys(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, keys=("cue", "noise")):
        self.observation_space = spaces.Dict([(key, spaces.Box(-1, 1, (1,))) for key in keys])

    def reset(self, *, seed=None, options=None):
        return {key: SEEN[key] for key in self.observation_space}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Joins(nn.Linear):
    def __init__(self, shapes):
        super().__init__(len(shapes), 4)

    def forward(self, parts):
        return super().forward(torch.cat(list(parts.values()), 1))


def first_policy(run_dir, policy=0):
    return torch.load(f"{run_dir}/checkpoints/step-0.pt")["algorithms"][policy]["policy"]


@pytest.mark.parametrize("model", [{"hidden": 4}, {"encoder": Joins}], ids=["mlp", "own"])
@pytest.mark.parametrize("parts", [(), "all"])
@pytest.mark.thorough_after(1)
def test_keys_in_another_order_mean_the_same(model, parts):
    lender = train_serially(env=Keys, run_dir="lender", normalize_obs=False, **model, **STILL)
    other = {"env": Keys, "env_kwargs": {"keys": ["noise", "cue"]}, "encoder": model.get("encoder", "auto")}
    train_serially(init_from=lender.dir, init_parts=parts, seed=1, **other, **STILL)
    run = train_serially(total_steps=64)
    assert axiomrl.load(run).value(SEEN) == pytest.approx(axiomrl.load(lender).value(SEEN), abs=0.02)
    assert [part.key for part in axiomrl.load(run).policy.layout.observations] == ["cue", "noise"]


def test_a_key_keeps_its_weights_and_a_new_one_starts_at_zero():
    train_serially(env=Keys, env_kwargs={"keys": ["noise", "cue"]}, run_dir="lender", hidden=4, **STILL)
    train_serially(init_from="lender", init_parts="all", env_kwargs={"keys": ["bias", "cue"]}, **STILL)
    then, now = (first_policy(run)["actor.encoder.mlp.0.weight"] for run in ("lender", "run"))
    torch.testing.assert_close(now, torch.stack([then[:, 1], torch.zeros(4)], 1))


@pytest.mark.thorough
def test_an_own_encoder_that_loses_a_key_is_refused():
    train_serially(env=Keys, run_dir="lender", encoder=Joins, **STILL)
    with pytest.raises(axiomrl.SettingsError, match="cannot be matched by key"):
        train_serially(init_from="lender", init_parts="all", env_kwargs={"keys": ["bias", "cue"]}, **STILL)


class Two:
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}

    def __init__(self, num_envs, agents=("red", "blue")):
        self.num_envs, self.batched_agents = num_envs, list(agents)
        self.single_observation_space = spaces.Dict([(agent, spaces.Box(-1, 1, (1,))) for agent in agents])
        self.single_action_space = spaces.Dict([(agent, spaces.Discrete(2)) for agent in agents])

    def reset(self, *, seed=None, options=None):
        return {agent: torch.rand(self.num_envs, 1) for agent in self.batched_agents}, {}

    def step(self, actions):
        ended = torch.ones(self.num_envs, dtype=torch.bool)
        return self.reset()[0], {agent: own.float() for agent, own in actions.items()}, ended, ~ended, {}


@pytest.mark.parametrize(
    ("agents", "settings"),
    [(["blue", "red"], {}), (["blue"], {"init_parts": "all", "policies": {"blue": "B"}})],
)
@pytest.mark.thorough_after(1)
def test_a_policy_takes_the_weights_of_its_own_name(agents, settings):
    lender = train_serially(env=Two, policies={"red": "R", "blue": "B"}, run_dir="lender", hidden=4, **STILL)
    run = train_serially(init_from="lender", env_kwargs={"agents": agents}, seed=1, **settings, **STILL)
    for agent in agents:
        then, now = (axiomrl.load(own, policy=agent).policy.head.choices.logits for own in (lender, run))
        torch.testing.assert_close(now.weight, then.weight)


@pytest.mark.parametrize("start", [{"init_from": "lender"}, {"teacher": "lender", "algo": "dagger"}])
@pytest.mark.thorough_after(1)
def test_a_run_with_no_env_takes_that_of_the_run_that_it_learns_from(start):
    train_serially(env="CartPole-v0", env_kwargs={"sutton_barto_reward": True}, run_dir="lender", **STILL)
    train_serially(**start, **STILL)
    assert "env: CartPole-v0\nenv_kwargs:\n  sutton_barto_reward: true" in Path("run/config.yaml").read_text()


class Groups(Keys):
    """Its groups show 1, but for the `policy` group beside another, which shows -1."""

    def __init__(self, keys=("policy",)):
        super().__init__(keys)

    def reset(self, *, seed=None, options=None):
        keys = list(self.observation_space)
        return {key: np.float32([-1 if key == "policy" and keys[1:] else 1]) for key in keys}, {}


@pytest.mark.parametrize(("group", "keys"), [("teacher", {}), ("truth", {"policy": "truth"})])
@pytest.mark.thorough_after(1)
def test_a_teacher_gets_the_group_that_it_was_trained_on(group, keys):
    plain = {"env": Groups, "hidden": (), "normalize_obs": False}
    teacher = axiomrl.load(train_serially(run_dir="teacher", **plain, **STILL))
    assert teacher.act({"policy": [1]}) != teacher.act({"policy": [-1]})
    student = {"algo": "dagger", "teacher": "teacher", "env_kwargs": {"keys": ["policy", group]}}
    student |= plain | {"critic_keys": group, "lr": 0.1, "total_steps": 64}
    if keys:
        with pytest.raises(axiomrl.SettingsError, match="--teacher-keys"):
            train_serially(**student)
    run = train_serially(**student, teacher_keys=keys)
    assert axiomrl.load(run).act({"policy": [-1]}) == teacher.act({"policy": [1]})


@pytest.mark.thorough
def test_an_agent_that_teaches_keeps_its_memory_or_is_refused():
    teacher = train_serially(history=3, run_dir="teacher", **STILL)
    agent, student = axiomrl.load(teacher), {"algo": "dagger", "env": "CartPole-v1", "total_steps": 64}
    train_serially(teacher=teacher, run_dir="of_run", **student)
    train_serially(teacher=agent.act, run_dir="of_agent", **student)
    of_run, of_agent = (axiomrl.load(run).policy.state_dict() for run in ("of_run", "of_agent"))
    torch.testing.assert_close(of_agent, of_run)
    with pytest.raises((axiomrl.SettingsError, axiomrl.RunError), match="give its run as --teacher"):
        train_serially(teacher=lambda seen: agent.act(seen), **student)
