"""Runs on a simulator, in this process: what is chosen, what is learned and what is refused."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.checks.api import check
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.folder import read_lines
from tests import simulators
from tests.commands import axiomrl_command
from tests.crossing import QUICK as QUICK_PAIR
from tests.running import SMALL, metrics_of, train_serially, weights_of
from tests.toy_envs import picky

QUICK = {"num_envs": 32, "rollout": 16, "minibatches": 2, "hidden": 32, "lr": 0.01}
STAND_INS = [simulators.Undeclared, simulators.NoFinal, simulators.OlderNames]


def stored(name):
    return yaml.safe_load(Path("run/config.yaml").read_text())[name]


def evaluated(capsys, *flags):
    capsys.readouterr()
    axiomrl_command("eval", "run", "--json", *flags)
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("env", STAND_INS)
@pytest.mark.thorough
def test_a_stand_in_is_built_once_and_learned_with_its_numbers_logged(env, capsys):
    settings = QUICK | {"gamma": 0.9, "total_steps": 30_000, "eval_every": 20_000, "eval_episodes": 40}
    run = train_serially(env=env, env_kwargs={"built": "built"}, **settings)
    assert Path("built").read_text().split()[::2] == ["32"]
    assert run.episode_return > 42 and stored("critic_keys") == ["critic"]
    last = [line for line in metrics_of("run") if "info/distance" in line][-1]
    assert last["info/distance"] < 0.3 and last["info/level"] == 3 and last["episode_length"] == 50
    assert ("info/success" in last) == (last.get("info/round") == 7) == (env is simulators.OlderNames)

    scores = read_lines(Path("run/evaluations.jsonl"))
    assert [(line["steps"], line["episodes"]) for line in scores] == [(20_480, 40), (run.steps, 40)]
    best = max(scores, key=lambda line: line["mean_return"])
    assert Checkpoint.read(Path("run/checkpoints/best.pt")).counters.steps == best["steps"]
    result = evaluated(capsys, "--episodes", 40)
    assert result["mean_return"] > 42 and result["mean_length"] == 50
    assert Path("built").read_text().split()[::2] == ["32", "32"]
    action = axiomrl.load("run").act({"policy": [0.5, -0.5, 0, 0]})  # the actor needs no critic group
    assert action[0] < 0 < action[1]


@pytest.mark.parametrize("finals", ["", "final_obs", "final_observation"])
@pytest.mark.parametrize("algo", ["appo", "dqn", "sac"])
@pytest.mark.thorough_after(3)
def test_a_time_out_has_the_value_of_going_on(algo, finals):
    replay = {"learning_starts": 100, "replay_ratio": 0.1, "target_rate": 0.3, "batch_size": 32, "n_step": 3}
    settings = {
        "num_envs": 16,
        "hidden": 16,
        "gamma": 0.9,
        "lr": 0.02,
        "lr_schedule": "linear",
        "total_steps": 4000,
    }
    settings |= {"minibatches": 4, "epochs": 4} if algo == "appo" else replay
    train_serially(
        env=simulators.TimeLimited,
        env_kwargs={"finals": finals, "box_actions": algo == "sac"},
        algo=algo,
        **settings,
    )
    assert axiomrl.load("run").value([1]) == pytest.approx(10, abs=0.7 if algo == "sac" else 0.3)


def test_episodes_of_one_step_are_learned(capsys):
    train_serially(env="tests.torch_parts:TensorQuiz", total_steps=4000, **QUICK)
    assert evaluated(capsys, "--episodes", 100)["mean_return"] == 1
    assert metrics_of("run")[-1]["episodes"] == 4096


@pytest.mark.parametrize("rnn", ["gru", "lstm"])
def test_a_recurrent_policy_remembers(rnn, capsys):
    train_serially(env=simulators.Recall, rnn=rnn, rnn_size=16, critic="shared", total_steps=12_000, **QUICK)
    assert evaluated(capsys, "--episodes", 300)["mean_return"] > 0.9


@pytest.mark.parametrize("algo", ["appo", "mappo"])
def test_agents_with_unlike_spaces_each_learn_a_policy(algo, capsys):
    train_serially(env=simulators.UnlikeAgents, algo=algo, total_steps=18_000, eval_every=10**6, **QUICK)
    result = evaluated(capsys, "--episodes", 50)
    assert (result["policy/chooser/mean_return"], result["policy/pusher/mean_return"]) == (1, 1)
    assert read_lines(Path("run/evaluations.jsonl"))[-1]["mean_return"] == 1
    assert metrics_of("run")[-1]["policy/chooser/episode_return"] > 0.9


def test_members_of_a_population_are_ranked_by_their_own_envs():
    train_serially(
        env=simulators.Scripted, env_kwargs={"longest": 1}, population=2, eval_every=10**6, num_envs=3
    )
    last = metrics_of("run")[-1]  # env i pays i, and a member has every other env of the four
    assert (last["policy/0/episode_return"], last["policy/1/episode_return"]) == (1, 2)
    assert len(read_lines(Path("run/evaluations.jsonl"))) == 1


@pytest.mark.parametrize("declares_limit", [True, False])
def test_time_outs_are_spread_and_cut_episodes_do_not_count(declares_limit):
    ends = []

    class Watched(simulators.NoFinal):
        max_episode_length = 50 * declares_limit

        def step(self, action):
            result = super().step(0 * action)
            ends.append(int(result[3].sum()))
            return result

    train_serially(env=Watched, num_envs=16, total_steps=16 * 160)
    assert max(ends[0 if declares_limit else 50 :]) <= 2 and sum(ends[-50:]) == 16
    assert {line["episode_length"] for line in metrics_of("run")} <= {50, None}


def test_a_run_resumes_and_exports():
    first = train_serially(env=simulators.Undeclared)
    before = weights_of("run")
    assert axiomrl.train(run_dir="run", total_steps=2 * first.steps).steps == 2 * first.steps
    assert stored("simulator") and not weights_of("run").equal(before)
    axiomrl_command("export", "run", "--output", "policy.pt2")
    (action,) = torch.export.load("policy.pt2").module()(torch.ones(1, 4))
    assert action[0].tolist() == pytest.approx(axiomrl.load("run").act({"policy": np.ones(4)}), abs=1e-5)


def test_a_callback_sets_attributes_of_the_simulator():
    class Shortens(axiomrl.Callback):
        def on_start(self, run):
            run.set_env_attr("horizon", 4)

    train_serially(env=simulators.NoFinal, callbacks=Shortens())
    assert metrics_of("run")[-1]["episode_length"] == 4


@pytest.mark.parametrize("mode", ["same-step", "same_step", "SameStep"])
def test_autoreset_states_the_mode_of_an_env_that_declares_none(mode, caplog):
    run = train_serially(env=simulators.Scripted, env_kwargs={"mode": ""}, autoreset=mode)
    assert run.steps == 224 and "declares no" not in caplog.text  # every row is a step


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"autoreset": "next-step"}, axiomrl.SettingsError, "is next-step, but Scripted declares same-step"),
        ({"env_kwargs": {"mode": ""}}, axiomrl.SettingsError, "declares no .* Give --autoreset same-step"),
        ({"env_kwargs": {"mode": ""}, "autoreset": "next-step"}, axiomrl.RunError, "--autoreset same-step"),
        ({"env": "CartPole-v1", "simulator": True}, axiomrl.SettingsError, "--simulator is for a vector env"),
        (
            {"env": "vmas:balance", "simulator": False},
            axiomrl.SettingsError,
            "only as the learner's simulator",
        ),
        ({"env": "vmas:balanse"}, axiomrl.SettingsError, "did you mean 'balance'"),
        (
            {"env": simulators.UnlikeAgents, "self_play": True},
            axiomrl.SettingsError,
            "--simulator and --self-play",
        ),
        ({"num_envs": 10**8}, axiomrl.SettingsError, "the buffers need"),
    ],
)
def test_what_cannot_work_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        train_serially(**{"env": "tests.simulators:Scripted"} | settings)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "the simulator raised at its step 20: RuntimeError: the solver diverged"),
        ("nan", r'env 2 of the simulator returned NaN in observation\["policy"\] at its step 20'),
        ("reward", "env 3 of the simulator returned infinity in the reward at its step 20"),
        ("shape", r"the reward has the shape \(1,\), not \(4,\)"),
    ],
)
def test_a_serial_run_stops_at_a_fault_before_it_is_learned_from(fault, message):
    with pytest.raises(axiomrl.RunError, match=message):
        train_serially(env=simulators.Failing, env_kwargs={"fault": fault})
    assert metrics_of("run")[-1]["steps"] == 64 and weights_of("run").isfinite().all()


def test_workers_still_step_tensors_where_they_are_asked_to():
    train_serially(env=simulators.Scripted, simulator=False, num_workers=2)
    assert stored("simulator") is False
    with axiomrl.Sampler(env=simulators.Scripted, serial=True, **SMALL) as sampler:
        assert next(sampler)["valid"].sum(0).tolist() == [8] * 4


def test_a_vector_env_that_cannot_be_made_at_full_size_is_left_to_the_workers():
    run = train_serially(env=picky, num_envs=4, num_workers=2)
    assert run.status == "finished" and stored("simulator") is None


@pytest.mark.parametrize("env", ["Undeclared", "OlderNames", "UnlikeAgents"])
def test_check_finds_no_fault_and_says_how_it_will_be_run(env):
    findings = check(Config(env=f"tests.simulators:{env}"), 60)
    facts = "\n".join(findings.facts)
    assert findings.faults == {} and "Autoreset: same-step" in facts and "one simulator" in facts
    assert ("gives no final observation" in facts) == (env == "Undeclared")


@pytest.mark.parametrize("algo", ["appo", "dqn"])
def test_masks_are_obeyed_in_training_and_in_evaluation(algo, capsys):
    """The simulator raises at a forbidden action, which would pay the most."""
    train_serially(
        **QUICK_PAIR | {"algo": algo},
        env=simulators.EitherSimulator,
        env_kwargs={"box": False, "masked": True},
    )
    assert evaluated(capsys)["mean_return"] == 5


def test_a_reward_that_is_paid_only_at_an_unseen_time_out_is_learned(capsys, caplog):
    caplog.set_level(logging.INFO, "axiomrl")
    train_serially(env=simulators.LastPay, total_steps=8000, **QUICK)
    assert caplog.text.count("no final observation") == 1
    assert evaluated(capsys, "--episodes", 300)["mean_return"] == 1


def test_a_simulator_keeps_its_own_torch_switches_and_an_odd_info_does_no_harm():
    train_serially(env=simulators.Quirky)
    last = metrics_of("run")[-1]
    assert (last["episode_return"], last["info/count"], last["info/ids"]) == (2, 1, 1.5)
    assert torch.get_default_dtype() == weights_of("run").dtype == torch.float32


@pytest.mark.parametrize("agent_first", [True, False])
def test_many_agents_obey_masks_in_the_info(agent_first):
    run = train_serially(env=simulators.MaskedAgents, env_kwargs={"agent_first": agent_first})
    assert 0 < run.episode_return <= 5


@pytest.mark.parametrize(
    ("groups", "hidden"),
    [
        (("actor", "critic"), ["critic"]),
        (("policy", "critic"), ["critic"]),
        (("arm", "critic"), []),
        (("policy", "privileged"), ["privileged"]),
    ],
)
def test_a_critic_group_is_hidden_beside_an_actor_or_a_policy_group(groups, hidden):
    class Renamed(simulators.NoFinal):
        single_observation_space = spaces.Dict({groups[0]: simulators.box(4), groups[1]: simulators.box(6)})

        def _observe(self):
            return dict(zip(groups, super()._observe().values(), strict=True))

    train_serially(env=Renamed, total_steps=1)
    assert stored("critic_keys") == hidden


def test_a_curriculums_step_counter_survives_a_resume_and_leaves_evaluations_out():
    counts = []

    class Counting(simulators.NoFinal):
        common_step_counter, horizon = 0, 3

        def step(self, action):
            self.common_step_counter += 1
            counts.append(self.common_step_counter)
            return super().step(action)

    train_serially(env=Counting, total_steps=4 * 8)
    train_serially(env=Counting, total_steps=4 * 24, eval_every=4 * 16, eval_episodes=4)
    trained = list(range(1, 25))
    assert counts == [*trained[:16], *range(17, 23), *trained[16:], *range(25, 31)]  # 3 steps each way
