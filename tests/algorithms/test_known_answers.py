"""The further algorithms, through whole runs, on tasks whose answers are known."""

import gymnasium as gym
import pytest
import torch

import axiomrl
from axiomrl.algorithms import APPO, QMIX
from tests.known_tasks import BitFlip, Draw, TwoStep
from tests.running import train_serially
from tests.simulators import EitherSimulator, NoFinal
from tests.toy_games import EitherTeam, Relay, Turns

SEEN = []


class Noting:
    def update(self, batch, *rest):
        SEEN.append({name: each.clone() for name, each in batch.items()})
        return super().update(batch, *rest)


class NotingAPPO(Noting, APPO):
    pass


class NotingQMIX(Noting, QMIX):
    pass


@pytest.fixture(autouse=True)
def nothing_seen():
    SEEN.clear()


@pytest.mark.thorough
def test_rainbow_learns_the_distribution_of_a_lottery():
    atoms = {
        "atoms": 9,
        "value_limit": 4,
        "even_atoms": True,
        "gamma": 0.5,
        "n_step": 1,
        "prioritized": False,
    }
    run = train_serially(
        algo="rainbow",
        env=Draw,
        total_steps=8000,
        learning_starts=4000,
        hidden=8,
        lr=0.01,
        target_rate=0.2,
        **atoms,
    )
    policy = axiomrl.load(run).policy
    outputs = policy.head.outputs(policy.actor(policy.prepare({"observation": torch.tensor([0])})))
    low, none, high = Draw.CHANCES  # of -2, 0 and 4, which are discounted once
    for found in policy.head.atoms.probabilities(outputs[0]).tolist():
        assert found == pytest.approx([0, 0, 0, low, none, 0, high, 0, 0], abs=0.05)


class Pittance(gym.Env):
    """Pays 0.001 for ever, which is worth 0.002 with a gamma of 0.5."""

    observation_space = gym.spaces.Discrete(1)

    def __init__(self, box):
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if box else gym.spaces.Discrete(2)

    def reset(self, **_):
        return 0, {}

    def step(self, action):
        return 0, 0.001, False, False, {}


@pytest.mark.parametrize("algo", ["rainbow", "fasttd3"])
@pytest.mark.parametrize(
    "atoms", [{}, {"even_atoms": True, "value_limit": 0.004}, {"even_atoms": True, "value_limit": 0.0012}]
)
@pytest.mark.thorough_after(2)
def test_atoms_hold_small_returns_in_the_envs_units_and_spread_out_if_they_must(algo, atoms):
    quick = {"learning_starts": 200, "batch_size": 8, "replay_ratio": 0.125, "hidden": 8, "target_rate": 0.5}
    run = train_serially(
        algo=algo,
        env=Pittance,
        env_kwargs={"box": algo == "fasttd3"},
        total_steps=2000,
        gamma=0.5,
        lr=0.03,
        **quick,
        **atoms,
    )
    assert axiomrl.load(run).value(0) == pytest.approx(0.002, rel=0.1)
    assert run.metrics[-1]["value"] == pytest.approx(0.002, rel=0.3)  # the mean over the whole run


@pytest.mark.thorough
def test_qmix_finds_the_best_joint_action_of_the_two_step_game():
    run = train_serially(
        algo="qmix",
        env=TwoStep,
        num_envs=16,
        total_steps=20_000,
        exploration_share=2,
        gae_lambda=0,
        hidden=32,
    )
    assert axiomrl.evaluate(run, 2)["mean_return"] == 8


def test_in_lockstep_agents_that_leave_stay_in_step_with_their_team():
    train_serially(algo=NotingQMIX, env=Relay)
    agents = len(Relay().possible_agents)
    teams = [{name: batch[name].unflatten(1, (-1, agents)) for name in ("valid", "final")} for batch in SEEN]
    present = torch.cat([each["valid"][:-1] for each in teams])
    period = int((~present[:, 0].any(1)).nonzero()[0]) + 1
    assert present[period:].equal(present[:-period]) and (present.any(2) & ~present.all(2)).any()
    with pytest.raises(axiomrl.SettingsError, match="take turns"):
        train_serially(algo="qmix", env=Turns, run_dir="other")


@pytest.mark.parametrize(("env", "kwargs"), [(EitherTeam, {}), (EitherSimulator, {"agents": ["a", "b"]})])
def test_a_team_reward_mixes_in_the_mean_and_the_reported_return_stays(env, kwargs):
    run = train_serially(
        algo=NotingAPPO, env=env, env_kwargs=kwargs | {"box": False, "masked": False}, team_reward=0.25
    )
    for batch in SEEN:
        own, paid, valid = (
            batch[name].view(len(batch[name]), -1, 2) for name in ("action", "reward", "valid")
        )
        assert paid[valid].equal((0.75 * own + 0.25 * own.mean(2, keepdim=True))[valid])
    assert 3 < run.episode_return < 10


def test_curiosity_leaves_the_reported_return_alone():
    line = train_serially(curiosity="rnd", curiosity_weight=100, total_steps=400).metrics[-1]
    assert line["episode_return"] == line["episode_length"] and line["curiosity_loss"] > 0


@pytest.mark.thorough
def test_a_smaller_recurrent_student_learns_from_a_run_that_saw_more():
    small = {"env": NoFinal, "num_envs": 64, "rollout": 16}
    teacher = train_serially(**small, critic_keys=[], total_steps=60_000, run_dir="teacher", lr=0.003)
    student = train_serially(
        **small, algo="dagger", teacher=teacher, hidden=32, rnn="gru", rnn_size=16, total_steps=20_000
    )
    assert [part.key for part in axiomrl.load(student).policy.critic_only] == ["critic"]
    assert (
        axiomrl.evaluate(student, 64)["mean_return"]
        > 0.95 * axiomrl.evaluate(teacher, 64)["mean_return"]
        > 35
    )


@pytest.mark.thorough
def test_hindsight_solves_a_task_that_is_out_of_reach_without():
    usual = {
        "algo": "dqn",
        "env": BitFlip,
        "env_kwargs": {"bits": 10},
        "n_step": 1,
        "total_steps": 20_000,
        "learning_starts": 1000,
        "num_envs": 16,
    }
    success = [
        axiomrl.evaluate(train_serially(**usual, hindsight=each, run_dir=str(each)), 50)["info/is_success"]
        for each in (True, False)
    ]
    assert success[0] > 0.9 and success[1] < 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "dqn", "hindsight": True}, "needs an env with compute_reward"),
        ({"algo": "dagger"}, "needs a --teacher"),
        ({"teacher": "run"}, "does not take --teacher, which is for dagger"),
        ({"team_reward": 1}, "--team-reward is for PettingZoo envs"),
        ({"algo": "pqn", "lr_schedule": "kl"}, "has no divergence"),
    ],
)
def test_a_pairing_that_makes_no_sense_is_refused(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**settings)
