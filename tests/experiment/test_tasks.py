"""One policy on several tasks, and vector envs of a fixed size that name theirs."""

import json
import math
import shutil
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.adapters.tasks import TaskSchedule
from axiomrl.experiment.preparing.probing import probe
from axiomrl.models.action_values import SquashedPolicy
from axiomrl.models.policy import ActorCriticPolicy
from axiomrl.models.task_scales import TaskScales
from axiomrl.models.transfer import lend_parts
from axiomrl.shared.counters import EpisodeSummary
from axiomrl.shared.recent import TaskEpisodes
from axiomrl.shared.task_scores import score_of
from axiomrl.storage.evaluations import Evaluations
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.sharing import public_settings
from axiomrl.storage.trust import untrusted
from tests import task_envs
from tests.commands import axiomrl_command
from tests.experiment.test_export import served
from tests.running import latest_checkpoint, metrics_of, train_serially
from tests.task_envs import JOBS, Lever, Shift, Veteran, Wage

OPPOSITES = {"small": {"right": 0, "prize": 1e-3}, "large": {"right": 1, "prize": 1e3}}
WAGES = {"short": {"length": 2}, "long": {"length": 10, "prize": 100}}
QUICK = {"hidden": 8, "minibatches": 2, "lr": 0.03, "lr_schedule": "constant", "compile": False}
FROM_REPLAY = {"learning_starts": 50, "replay_ratio": 0.2, "n_step": 1, "target_rate": 0.3, "batch_size": 32}
START = np.zeros(1, np.float32)
RETURNS = {name: prize * length for name, (prize, length) in JOBS.items()}


def by_task(line, key):
    return {name.split("/")[1]: line[name] for name in line if name.split("/", 2)[::2] == ["task", key]}


def train_opposites(algo, **settings):
    own = FROM_REPLAY if algo in ("dqn", "sac") else {}
    env = {"env": Lever, "env_kwargs": {"box": algo == "sac"}, "tasks": OPPOSITES, "observe_task": True}
    return train_serially(**QUICK | own | env | {"algo": algo, "total_steps": 1000} | settings)


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    return train_opposites(
        "ppo", run_dir=tmp_path_factory.mktemp("told") / "run", history=2, total_steps=1500
    )


def assert_both_are_solved(run):
    returns = by_task(axiomrl.evaluate(run, 2), "mean_return")
    assert returns == pytest.approx({"small": 4e-3, "large": 4e3}, rel=0.2)


def test_ppo_learns_opposite_tasks_whose_rewards_differ_a_million_times(told):
    assert_both_are_solved(told)


@pytest.mark.parametrize("algo", ["dqn", pytest.param("sac", marks=pytest.mark.thorough)])
def test_replay_learns_opposite_tasks_whose_rewards_differ_a_million_times(algo):
    assert_both_are_solved(train_opposites(algo))


@pytest.mark.thorough
@pytest.mark.parametrize("algo", ["appo", "dqn"])
def test_workers_learn_them_too_and_are_evaluated_on_each(algo):
    run = train_opposites(algo, serial=False, num_workers=2, total_steps=3000, eval_every=1500)
    assert by_task(run.evaluations[-1], "greedy_return") == pytest.approx({"small": 4e-3, "large": 4e3})


@pytest.mark.thorough
@pytest.mark.parametrize("encoder", ["minatar", "tests.experiment.test_tasks:flat_encoder"])
def test_the_task_changes_what_a_picture_calls_for(encoder):
    settings = {"env": task_envs.Pictured, "env_kwargs": {}, "encoder": encoder, "lr": 0.003, "gamma": 0}
    assert_both_are_solved(train_opposites("ppo", total_steps=5000, entropy_weight=0.05, **settings))


def flat_encoder(shape):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(math.prod(shape), 16), torch.nn.Tanh())


@pytest.mark.thorough
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_tasks_go_with_a_core_and_the_last_action(algo):
    run = train_opposites(algo, rnn="gru", rnn_size=8, last_action=True, lr=0.01, total_steps=2000)
    assert_both_are_solved(run)
    axiomrl_command("export", run.dir, "--output", "policy.pt2", "--value")


def test_an_agent_is_told_the_task_by_name_and_values_it_in_its_own_units(told):
    agent = axiomrl.load(told)
    assert agent.act(np.stack([START] * 2), task=["large", "small"]).tolist() == [1, 0]
    assert axiomrl.load(told, task="large").act(START) == 1
    agent.reset()
    for task, kwargs in OPPOSITES.items():
        assert agent.value(START, task=task) == pytest.approx(4 * kwargs["prize"], rel=0.3)
    with pytest.raises(ValueError, match="one of small, large"):
        agent.act(START)
    with pytest.raises(axiomrl.SettingsError, match="did you mean 'large'"):
        agent.act(START, task="larg")


@pytest.mark.thorough
@pytest.mark.parametrize("file", [Path("policy.pt2"), Path("policy.onnx")])
def test_an_export_takes_the_number_of_the_task_or_is_made_for_one(told, file):
    observations, state = np.stack([START] * 2), np.zeros((2, 2), np.float32)
    axiomrl_command("export", told.dir, "--output", file, "--value")
    actions, _, values = served(file)([observations, np.array([1, 0]), state])
    assert actions.tolist() == [1, 0] and values == pytest.approx([4e3, 4e-3], rel=0.3)
    for task, kwargs in OPPOSITES.items():
        axiomrl_command("export", told.dir, "--output", file, "--task", task)
        assert served(file)([observations, state])[0].tolist() == [kwargs["right"]] * 2


def test_evaluation_plays_the_task_that_is_named_and_needs_one_for_another_env(told):
    result = axiomrl.evaluate(told, 3, task="large", env_kwargs={"prize": 5})
    assert by_task(result, "mean_return") == {"large": 20} and result["episodes"] == 3
    with pytest.raises(axiomrl.SettingsError, match="--task"):
        axiomrl.evaluate(told, env=Wage)


def test_each_task_has_its_own_metrics_and_counts_once_in_the_mean():
    held_out = {"other": {"prize": 7}, "longer": {"task": "long", "length": 20}}
    settings = {"eval_every": 10**6, "eval_episodes": 2, "eval_envs": held_out, "task_weights": {"short": 3}}
    run = train_serially(env=Wage, tasks=WAGES, total_steps=400, **settings, **QUICK)
    line, result = metrics_of("run")[-1], run.evaluations[-1]
    assert by_task(line, "episode_return") == by_task(result, "mean_return") == {"short": 2, "long": 1000}
    assert (line["episode_return"], line["episode_length"]) == (501, 6)
    assert (result["mean_return"], result["mean_length"], result["episodes"]) == (501, 6, 4)
    assert (result["other/mean_return"], result["longer/mean_return"]) == (28, 2000)


@pytest.mark.parametrize("envs", [1, 3, 16])
def test_tasks_get_steps_by_their_weights_whatever_the_lengths_of_their_episodes(envs):
    weights, lengths = [1, 6, 0, 3], [2, 50, 5, 11]
    schedule, steps = TaskSchedule(envs, weights, np.random.default_rng(0)), Counter()
    for env in range(envs):
        played = 0
        while played < 5000:
            task = schedule.next_task(env)
            schedule.count(env, task, lengths[task])
            steps[task] += lengths[task]
            played += lengths[task]
    assert [steps[task] / steps.total() for task in range(4)] == pytest.approx([0.1, 0.6, 0, 0.3], abs=0.01)


def test_one_env_takes_turns_at_tasks_and_each_row_has_the_task_that_paid_it():
    tasks = {"short": {"length": 2}, "long": {"length": 10, "prize": 100, "is_finite_horizon": True}}
    source, _ = probe(Config(env=Shift, tasks=tasks, serial=True), ExitStack())
    paid, endings = Counter(), set()
    with closing(source.random_steps()) as steps:
        for _, (outcome, row) in zip(range(520), steps, strict=False):
            paid[row["task"].item(), outcome.reward[0]] += 1
            endings |= {(row["task"].item(), row["terminated"].item())} if row["final"] else set()
    assert paid.keys() == {(0, 0), (0, 1), (1, 0), (1, 100)} and abs(paid[0, 1] - paid[1, 100]) <= 12
    assert endings == {(0, False), (1, True)}


def test_a_scale_follows_the_size_of_discounted_returns():
    """One task pays 3 at every step and never ends. The other pays 1e6 for episodes of one step."""
    scales = TaskScales(("steady", "brief", "unpaid"))
    tasks = torch.arange(3).expand(4, 3)
    valid = torch.tensor([[1, 1, 1], [1, 0, 1], [1, 1, 1], [0, 0, 0]]).bool()
    terminated = ~valid & (tasks == 1)
    scales.observe(torch.tensor([3, 1e6, 0])[tasks], tasks, valid, terminated, 0.9)
    steady, brief, unpaid = scales.scale.tolist()
    assert (3 / (1 - 0.9)) / steady == pytest.approx(1e6 / brief) and unpaid == 1


@pytest.mark.thorough
def test_rewards_are_clipped_in_the_units_of_the_env_and_not_again():
    tasks = {"brief": {"length": 1, "prize": 50}, "long": {"length": 8, "prize": 0.125}}
    settings = {"observe_task": True, "reward_clip": 1, "gamma": 1, "total_steps": 1200}
    agent = axiomrl.load(train_serially(env=Wage, tasks=tasks, **settings, **QUICK))
    assert [agent.value(START, task=task) for task in tasks] == pytest.approx([1, 1], abs=0.2)


class OnlyLong(axiomrl.Callback):
    every_episodes = 10

    def on_episodes(self, run, episodes):
        run.state["seen"] = by_task(episodes, "episode_return")
        run.set_task_weights(short=0)


@pytest.mark.thorough
def test_a_callback_changes_weights_and_a_resume_keeps_them_unless_it_gives_others():
    def shares_after(**settings):
        axiomrl.train(run_dir="run", total_steps=metrics_of("run")[-1]["steps"] + 100, **settings)
        return by_task(metrics_of("run")[-1], "step_share")

    seen = {}
    callbacks = [OnlyLong(), lambda run, _: seen.update(run.state["seen"])]
    train_serially(env=Wage, tasks=WAGES, callbacks=callbacks, **QUICK)
    assert seen == {"short": 2, "long": 1000}
    assert shares_after() == {"short": 0, "long": 1}
    assert metrics_of("run")[-1]["task/short/episode_return"] == 2
    assert shares_after(task_weights={"long": 0}) == {"short": 1, "long": 0}


def test_an_env_gets_back_the_state_of_its_own_task():
    tasks = {"one": {"prize": 1}, "two": {"prize": 2}, "three": {"prize": 3}}
    train_serially(env=Veteran, tasks=tasks, num_envs=2, **QUICK)
    before = by_task(metrics_of("run")[-1], "info/episodes")
    axiomrl.train(run_dir="run", total_steps=400)
    line = metrics_of("run")[-1]
    assert by_task(line, "info/first_prize") == {"one": 1, "two": 2, "three": 3}
    assert all(episodes > 2 * before[task] for task, episodes in by_task(line, "info/episodes").items())


def test_a_task_forgets_the_episodes_of_an_env_that_has_left_it():
    def episodes(env, task, episode_return, count):
        rows = np.array([[env, episode_return, 1.0]] * count).tobytes()
        return EpisodeSummary(count, ("env", "episode_return", f"task/{task}"), rows)

    recent = TaskEpisodes()
    for summary in (episodes(0, "a", 0, 5), episodes(1, "a", 0, 5), episodes(1, "b", 7, 1)):
        recent.add(summary)
    recent.add(episodes(0, "a", 1, 100))
    assert recent.metrics() == {"episode_return": 4, "task/a/episode_return": 1, "task/b/episode_return": 7}


def test_each_of_many_given_tasks_has_metrics_but_an_env_cannot_name_ever_more(caplog):
    names = [f"task/{number}" for number in range(250)]
    flags = np.where(np.eye(250), 1, np.nan)
    rows = np.column_stack([np.zeros(250), np.arange(250), flags]).tobytes()
    summary = EpisodeSummary(250, ("env", "episode_return", *names), rows)
    given = TaskEpisodes(given_tasks=250)
    given.add(summary)
    assert by_task(given.metrics(), "episode_return") == {str(number): number for number in range(250)}
    named = TaskEpisodes()
    named.add(summary)
    assert named.metrics() == {"too_many_tasks": 1} and "means over all episodes" in caplog.text


def test_a_mean_over_more_tasks_than_training_follows_never_meets_a_target():
    """The first task's return is 0, and that of every other is 1."""
    settings = {"serial": True, "device": "cpu", "rollout": 256, "run_dir": "run"} | QUICK
    run = axiomrl.train(env=task_envs.one_numbered, total_steps=256, **settings)
    assert (run.status, run.episode_return) == ("finished", 1)
    with pytest.raises(axiomrl.RunError, match=r"over 200 tasks.* --eval-every"):
        axiomrl.train(run_dir="run", total_steps=512, target_return=1)
    assert latest_checkpoint("run")["counters"]["steps"] == 512


def test_an_evaluation_of_very_many_tasks_meets_a_target_only_with_its_worst():
    settings = {"serial": True, "device": "cpu", "total_steps": 8, "rollout": 8, "run_dir": "run"}
    result = axiomrl.evaluate(
        axiomrl.train(env=task_envs.one_numbered, **settings | QUICK), 210, stochastic=True
    )
    assert len(by_task(result, "mean_return")) == 210
    assert (result["mean_return"], score_of(result, "mean_return")) == (pytest.approx(209 / 210), 0)


def test_best_is_not_chosen_by_the_task_with_large_rewards(told):
    """The small task's return triples, while the large one's falls by a tenth. Then it all goes back."""
    shutil.copytree(told.dir, "run")
    evaluations = Evaluations(RunFolder("run"), ())
    evaluations.checkpoints.best.unlink()
    checkpoint, kept = evaluations.checkpoints.newest(), []
    for steps, (small, large) in enumerate([(1e-3, 1000), (3e-3, 900), (1e-3, 1000)], 1):
        tasks = {"task/small/mean_return": small, "task/large/mean_return": large}
        evaluations.add({"steps": steps, "mean_return": (small + large) / 2} | tasks)
        checkpoint.counters.steps = steps
        evaluations.keep_if_best(steps, checkpoint.to_bytes())
        kept.append(evaluations.checkpoints.read_best().counters.steps)
    assert kept == [1, 2, 2]


@pytest.mark.parametrize(("target", "stops"), [(2, True), (3, False)])
def test_a_run_stops_only_once_every_task_has_the_target_return(target, stops):
    settings = {"eval_every": 100, "eval_episodes": 1, "target_return": target, "total_steps": 300}
    assert (train_serially(env=Wage, tasks=WAGES, **settings, **QUICK).steps < 300) == stops


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": {"a": {}, "b": {"shape": [2]}}}, r"task b differ from those of the task a: .*\(2,\)"),
        ({"tasks": {"a": {}, "b": {"box": True}}}, "task b differ from those of the task a: action"),
        ({"tasks": {"a": {}, "b": {"sise": 1}}}, "the task b: .*sise"),
        ({"tasks": {"a": {"env": task_envs.always_three}}}, "the task a: .* is a vector env"),
        ({"tasks": {"a": {"env": task_envs.three_jobs}}}, "the task a: .* is a vector env"),
        ({"tasks": {"a/b": {}}}, "'a/b' does not fit"),
        ({"tasks": {"a": 3}}, "'a' does not fit"),
        ({"tasks": WAGES, "task_weights": {"lomg": 1}}, "did you mean 'long'"),
        ({"tasks": WAGES, "task_weights": {"long": -1}}, "0 or more"),
        ({"tasks": WAGES, "task_weights": {"long": 0, "short": 0}}, "above 0"),
        ({"tasks": WAGES, "eval_every": 9, "eval_metric": "task/lomg/mean_return"}, "--eval-metric"),
        ({"tasks": WAGES, "observe_task": True, "eval_every": 9, "eval_envs": {"x": {}}}, "--eval-envs"),
        ({"observe_task": True}, "--observe-task needs --tasks"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(env=Wage, **settings)
    assert not Path("run").exists()


@pytest.mark.thorough
def test_a_resume_cannot_rename_tasks_but_a_new_run_can_start_from_any():
    train_serially(env=Wage, total_steps=30, **QUICK, run_dir="alone")
    train_serially(init_from="alone", tasks=WAGES, total_steps=30)
    with pytest.raises(axiomrl.SettingsError, match="trained on short, long, not short"):
        axiomrl.train(run_dir="run", total_steps=100, tasks={"short": {}})
    train_serially(init_from="run", tasks={"a": {}, "b": {}, "c": {}}, total_steps=30, run_dir="more")
    assert latest_checkpoint("more")["algorithms"][0]["policy"]["task_scales.scale"].shape == (3,)


@pytest.mark.parametrize("names", [("long", "short"), ("new", "long", "short")])
def test_lent_weights_follow_the_names_of_tasks(names):
    def policy_of(tasks):
        told = {"tasks": {name: {} for name in tasks}, "observe_task": True}
        config = Config(env="tests.task_envs:Wage", hidden=8, serial=True, **told)
        with ExitStack() as cleanup:
            layout = probe(config.completed(), cleanup, ())[0].policy_map.layouts[0]
        return ActorCriticPolicy(layout, config)

    def features(policy, task):
        number = torch.tensor([policy.layout.tasks.index(task)])
        return policy.actor(policy.prepare({"observation": torch.ones(1, 1), "task": number}))

    lender, policy = policy_of(WAGES), policy_of(names)
    lend_parts(policy, lender.state_dict(), lender.layout, lender.settings, ["actor"])
    for task in WAGES:
        torch.testing.assert_close(features(policy, task), features(lender, task))


def test_critics_that_know_tasks_by_their_order_are_not_lent_to_another_order():
    def policy_of(tasks):
        config = Config(env="Pendulum-v1", tasks={name: {} for name in tasks}, observe_task=True, serial=True)
        with ExitStack() as cleanup:
            layout = probe(config.completed(), cleanup, ())[0].policy_map.layouts[0]
        return SquashedPolicy(layout, config)

    lender, policy = policy_of("ab"), policy_of("ba")
    lent = lender.state_dict(), lender.layout, lender.settings
    lend_parts(policy, *lent, ["actor"])
    with pytest.raises(axiomrl.SettingsError, match="critics only by their order, which was a, b"):
        lend_parts(policy, *lent, ["all"])


def test_a_start_with_no_tasks_from_a_network_that_is_told_them_names_the_way_out():
    train_serially(env=Wage, tasks=WAGES, observe_task=True, total_steps=30, **QUICK, run_dir="told")
    with pytest.raises(axiomrl.SettingsError, match=r"one of short, long.*--no-observe-task"):
        train_serially(env=Wage, init_from="told")


def test_the_code_and_the_secrets_of_tasks_are_guarded():
    tasks = {"a": {"env": "rooms.py:Rooms"}, "b": {"host": "user:secret@host"}, "c": {"level": "easy"}}
    found = untrusted(Config(tasks=tasks), Config())
    assert len(found) == 2 and "rooms.py:Rooms" in found[0] and "'b'" in found[1]
    assert not untrusted(Config(tasks=tasks), Config(tasks=tasks))
    assert "secret" not in json.dumps(public_settings(Config(tasks=tasks)))


@pytest.mark.thorough
def test_an_edit_of_a_tasks_file_changes_the_task_and_its_copy_stands_in_once_it_is_gone():
    source = "from tests.task_envs import Wage\ndef make():\n    return Wage(prize={})\n"
    Path("rooms.py").write_text(source.format(2))
    train_serially(env=Wage, tasks={"plain": {}, "rooms": {"env": "rooms.py:make"}}, total_steps=30, **QUICK)
    Path("rooms.py").write_text(source.format(30))
    axiomrl.train(run_dir="run", total_steps=90)
    assert "code of tasks" in [change["setting"] for change in latest_checkpoint("run")["changes"]]
    Path("rooms.py").unlink()
    assert by_task(axiomrl.evaluate("run", 1), "mean_return") == {"plain": 4, "rooms": 120}


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
@pytest.mark.parametrize("where", ["step", "reset", "attribute", "id"])
def test_an_episode_of_a_vector_env_is_of_the_task_that_the_env_names(where, mode):
    kwargs = {"where": where, "mode": mode, "take_turns": True}
    source, _ = probe(Config(env=task_envs.three_jobs, env_kwargs=kwargs, serial=True), ExitStack())
    ended = set()
    with closing(source.batch(range(3), np.random.default_rng(0))) as envs:
        row = envs.start()
        for _ in range(8):
            for _ in range(5):
                envs.step(np.zeros((3, 1), np.float32), row)
            ended |= {(episode.task, episode.episode_return) for episode in envs.book.close().listed()}
    assert ended == set(zip("012" if where == "id" else JOBS, RETURNS.values(), strict=True))


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("env", [task_envs.three_jobs, task_envs.always_three])
def test_a_vector_env_of_a_fixed_size_trains_with_no_flag_and_scores_every_task(env):
    run = axiomrl.train(env=env, serial=True, device="cpu", total_steps=100, run_dir="run", **QUICK)
    assert by_task(metrics_of("run")[-1], "episode_return") == RETURNS
    result = axiomrl.evaluate(run, 1)
    assert by_task(result, "mean_return") == RETURNS
    assert result["mean_return"] == pytest.approx(sum(RETURNS.values()) / 3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("settings", "envs"),
    [
        ({}, 3),
        ({"num_envs": 3, "inference": "central"}, 3),
        ({"num_workers": 2}, 6),
        ({"num_envs": 14, "num_workers": 2, "inference": "central"}, 15),
        ({"num_envs": 9, "num_workers": 1, "algo": "dqn"}, 9),
    ],
)
def test_workers_step_whole_copies_of_it_and_resume(settings, envs):
    axiomrl.train(env=task_envs.always_three, device="cpu", total_steps=1000, run_dir="run", **settings)
    run = axiomrl.train(run_dir="run", total_steps=3000)
    assert (run.restarts, latest_checkpoint("run")["config"]["num_envs"]) == (0, envs)
    assert by_task(metrics_of("run")[-1], "episode_return") == RETURNS


@pytest.mark.thorough
def test_meta_worlds_mt10_gets_a_success_rate_for_each_task():
    pytest.importorskip("metaworld")
    settings = {"total_steps": 6000, "eval_every": 10**6, "device": "cpu", "run_dir": "run"}
    run = axiomrl.train(env="metaworld:Meta-World/MT10", **settings)
    for line in (metrics_of("run")[-1], run.evaluations[-1]):
        assert len(rates := by_task(line, "info/success")) == 10 and "SawyerReachEnvV3" in rates
