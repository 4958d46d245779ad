"""What an env gives is learned in any units, or refused by name, however carelessly the env was written."""

from functools import partial
from pathlib import Path
from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from torch import nn

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.experiment.checking import check_thoroughly
from axiomrl.experiment.playing.evaluation import evaluate
from axiomrl.storage.checkpoints import open_checkpoint
from tests import awkward_envs as envs
from tests.batches import make_algorithm, make_policy
from tests.running import latest_checkpoint, metrics_of, train_serially

QUICK = {
    "num_envs": 16,
    "rollout": 16,
    "minibatches": 2,
    "hidden": 16,
    "lr": 0.01,
    "gamma": 0.5,
    "total_steps": 6000,
}
REPLAY = QUICK | {"algo": "dqn", "n_step": 1, "learning_starts": 500, "target_rate": 0.1, "total_steps": 4000}


def greedy(episodes=16):
    return fmean(each.episode_return for each in evaluate(open_checkpoint("run"), episodes))


@pytest.mark.parametrize("settings", [QUICK, REPLAY], ids=["appo", "dqn"])
@pytest.mark.parametrize(
    "kwargs", [{"wage": 1e25}, {"wage": 1e-10}, {"unit": 1e30}, {"unit": 1e-9}, {"offset": 1e5}], ids=str
)
@pytest.mark.thorough_after(4)
def test_learning_and_values_do_not_depend_on_the_units(kwargs, settings):
    train_serially(env=envs.Cue, env_kwargs=kwargs, **settings)
    env = envs.Cue(**kwargs)
    assert greedy() == pytest.approx(10 * env.wage)
    # With gamma 0.5, and the end not in sight, a step that pays 1 is worth about 1.8.
    assert axiomrl.load("run").value(env.reset(seed=0)[0]) / env.wage == pytest.approx(1.8, abs=0.25)


@pytest.mark.parametrize("kwargs", [{"at": 3}, {"at": 9, "penalty": -1e5}], ids=str)
def test_an_on_policy_run_recovers_from_an_early_burst_of_huge_rewards(kwargs):
    train_serially(env=envs.EarlyPenalty, env_kwargs=kwargs, **QUICK | {"total_steps": 14_000})
    agent = axiomrl.load("run")
    assert [agent.act(cue) for cue in np.eye(2)] == [0, 1]
    assert agent.value([1, 0]) == pytest.approx(1.8, abs=0.3)


@pytest.mark.parametrize(
    ("size", "share", "start", "stop"), [(3e38, 0.3, 0, 10**6), (-1e9, 1, 0, 17), (1e6, 1, 40, 60)]
)
def test_absurd_observations_stay_out_of_the_normaliser(size, share, start, stop):
    kwargs = {"size": size, "share": share, "start": start, "stop": stop}
    train_serially(env=envs.Glitches, env_kwargs=kwargs, **QUICK)
    weights = latest_checkpoint("run")["algorithms"][0]["policy"]
    for moment in ("mean", "std"):  # of a fair coin
        assert weights[f"inputs.0.normalizer.{moment}"].tolist() == pytest.approx([0.5, 0.5], abs=0.05)
    assert [axiomrl.load("run").act(cue) for cue in np.eye(2)] == [0, 1]


@pytest.mark.parametrize("kwargs", [(1e-2, 999, 0.01), (1, 1e4, 0.3), (1e-6, 1, 0.01)], ids=str)
def test_a_constant_for_nothing_seen_stays_out_of_the_normaliser(kwargs):
    train_serially(env=partial(envs.Ray, *kwargs), **QUICK)
    assert [axiomrl.load("run").act([0, kwargs[0] * reading]) for reading in (1, 2)] == [0, 1]


@pytest.mark.parametrize("kwargs", [(0, 50), (1e-7, 50)], ids=str)
def test_the_first_rewards_do_not_fix_the_unit_of_replays_values(kwargs):
    train_serially(env=partial(envs.Phases, *kwargs), **REPLAY | {"total_steps": 8000, "replay_size": 4000})
    agent = axiomrl.load("run")
    assert [agent.act(cue) for cue in np.eye(2)] == [0, 1]
    assert agent.value([1, 0]) == pytest.approx(1.8, abs=0.3)


@pytest.mark.parametrize("prize", [10, 100])
@pytest.mark.thorough
def test_replays_values_are_means(prize):
    settings = REPLAY | {"gamma": 0, "total_steps": 16_000, "exploration_share": 5, "batch_size": 256}
    train_serially(env=envs.Lottery, env_kwargs={"prize": prize}, **settings)
    agent, seen = axiomrl.load("run"), [[step / 10, 0] for step in range(10)]
    assert fmean(map(agent.value, seen)) == pytest.approx(2, abs=0.45)
    assert sum(map(agent.act, seen)) >= 9


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("env", "algo", "least"),
    [("EarlyPenalty", "appo", 9.5), ("FarRay", "appo", 9.5), ("Orders", "appo", 9.5), ("Lottery", "dqn", 17)],
)
def test_default_settings_learn_each(env, algo, least):
    run = axiomrl.train(env=f"tests.awkward_envs:{env}", algo=algo, serial=True, device="cpu", run_dir="run")
    assert (greedy(500) if algo == "dqn" else run.episode_return) >= least


def test_flags_reach_an_encoder_as_they_are():
    flags = {
        "bits": spaces.MultiBinary(3),
        "bools": spaces.Box(0, 1, (3,), bool),
        "bytes": spaces.Box(0, 1, (3,), np.int8),
    }
    policy = make_policy(observations=spaces.Dict(flags))
    rows = {
        name: (torch.rand(9, 8, 3) < 0.8).to(getattr(torch, kind))
        for name, (_, kind) in policy.layout.fields.items()
    }
    policy.observe(rows | {"valid": torch.ones(9, 8, dtype=torch.bool)})
    seen = policy.prepare({name: each[0] for name, each in rows.items()})
    assert [set(each.unique().tolist()) <= {0, 1} for each in seen.values()] == [True] * 3


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (
            {"what": "fractions", "dtype": "uint8"},
            "has the dtype float32, and values that its space's uint8 cannot",
        ),
        ({"what": "too large", "dtype": "uint8"}, "has the dtype int64"),
        ({"what": "text"}, "has the dtype <U1"),
        ({"what": "one element"}, r"has the shape \(1,\), but its space has \(2,\)"),
        ({"what": "a scalar"}, r"has the shape \(\)"),
        ({"what": "huge"}, "infinity in the reward"),
        ({"what": "flags"}, "terminated and truncated must be bools"),
        ({"what": "late mask"}, r"used only if reset\(\) gives one too"),
    ],
)
def test_nothing_is_cast_broadcast_or_dropped(kwargs, message):
    with pytest.raises(axiomrl.RunError, match=message):
        train_serially(env=envs.Gives, env_kwargs=kwargs)


def test_a_vector_envs_reward_is_not_broadcast():
    class Stingy(gym.vector.VectorWrapper):
        def step(self, actions):
            observation, reward, *rest = super().step(actions)
            return observation, reward[:1], *rest

    with pytest.raises(axiomrl.RunError, match="the reward has 1 values, but there are 4 envs"):
        train_serially(vectorize="native", wrappers=Stingy)


@pytest.mark.parametrize("form", ["ragged", "lists", "method", "property"])
def test_each_usual_form_of_mask_is_obeyed_and_an_agent_misses_it(form):
    assert train_serially(env=envs.Masks, env_kwargs={"form": form}).episode_return == greedy() == 10
    with pytest.raises(ValueError, match="trained with the mask"):
        axiomrl.load("run").act([1, 0])
    assert axiomrl.load("run").act([1, 0], mask=[[0, 0, 0, 1, 0], [0, 1, 0]]).tolist() == [3, 1]


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_the_mask_methods_of_the_envs_in_a_vector_env_are_obeyed(mode):
    def make(num_envs):
        return gym.vector.SyncVectorEnv([partial(envs.Masks, "method")] * num_envs, autoreset_mode=mode)

    assert train_serially(env=make).episode_return == 10


def test_a_wide_integer_action_is_named(caplog):
    own = {"action_space": spaces.Box(0, 20_000, (), np.int16)}
    train_serially(env=type("Own", (envs.Cue,), own), total_steps=1)
    assert caplog.text.count("whole range of 20,000 integers") == 1


def test_large_values_keep_their_digits_in_a_space_of_float32():
    class Timed(envs.Cue):
        def show(self):
            return 1.7e9 + 10 * np.eye(2)[self.cue]

    train_serially(env=Timed, **QUICK | {"total_steps": 3000})
    assert greedy() == 10


def test_an_agent_refuses_nan():
    train_serially(env=envs.Cue, total_steps=1)
    with pytest.raises(ValueError, match="NaN in observation"):
        axiomrl.load("run").act([np.nan, 0])


def test_a_mask_of_logits_is_refused():
    with pytest.raises(axiomrl.RunError, match="action_mask holds -inf, but must be 1 where"):
        train_serially(env=envs.Masks, env_kwargs={"form": "logits"})


def test_a_reward_for_an_agent_that_has_left_is_refused():
    with pytest.raises(axiomrl.RunError, match="copier is paid 10 after it has left"):
        train_serially(env=envs.Pair, env_kwargs={"pays_late": True})
    with pytest.raises(axiomrl.RunError, match="scout is paid 10 after it has left"):
        train_serially(env=envs.Turns, run_dir="turns")


def test_arrays_tensors_and_odd_keys_in_an_info_are_logged():
    train_serially(env=envs.OddInfo)
    logged = {
        key: value for line in metrics_of("run") for key, value in line.items() if key.startswith("info/")
    }
    assert logged == {"info/array": 2, "info/tensor": 3, "info/caf\\udce9": 4}


def test_an_env_that_calls_exit_is_an_error():
    train_serially(env=envs.Exits)
    Path("exit").touch()
    for attempt in (greedy, lambda: train_serially(env=envs.Exits, run_dir="other")):
        with pytest.raises(axiomrl.RunError, match="SystemExit"):
            attempt()


class TwoModes(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 8), nn.Dropout(0.5), nn.BatchNorm1d(8).eval())


def test_an_encoder_learns_in_the_mode_that_it_acts_in(caplog):
    train_serially(env=envs.Cue, encoder=TwoModes, lr=1e-12, normalize_obs=False)
    weights = latest_checkpoint("run")["algorithms"][0]["policy"]
    assert metrics_of("run")[-1]["kl"] < 1e-12 and not weights["actor.encoder.network.2.running_mean"].any()
    assert "dropout is turned off" in caplog.text and "batch norm" not in caplog.text
    assert make_algorithm("dqn", encoder=TwoModes).policy.actor.encoder.network[1].training


def test_one_object_for_all_envs_is_refused():
    with pytest.raises(axiomrl.RunError, match="gives the same object each time"):
        train_serially(env=envs.one_object)
    with pytest.raises(axiomrl.RunError, match="gives the same object each time"):
        train_serially(env=lambda num_envs: gym.vector.SyncVectorEnv([envs.one_object] * num_envs))
    assert train_serially(env=envs.one_object, num_envs=1, run_dir="alone").status == "finished"


def test_each_env_gets_its_own_copy_of_the_kwargs():
    train_serially(env=envs.Pops, env_kwargs={"config": {"wage": 3}}, **QUICK)
    assert greedy() == 30
    assert yaml.safe_load(Path("run/config.yaml").read_text())["env_kwargs"] == {"config": {"wage": 3}}


@pytest.mark.parametrize("algo", ["appo", "mappo"])
@pytest.mark.thorough_after(1)
def test_agents_keep_their_policies_when_the_env_lists_them_in_another_order(algo, monkeypatch):
    monkeypatch.setenv("AGENTS", "copier denier")
    first = train_serially(env=envs.Pair, algo=algo, policies={"copier": "a", "denier": "b"}, **QUICK)
    monkeypatch.setenv("AGENTS", "denier copier")
    assert greedy() == 10
    assert axiomrl.train(run_dir="run", total_steps=first.steps + 1200).episode_return > 9
    assert [axiomrl.load("run", policy=name).act([1, 0]) for name in ("copier", "denier")] == [0, 1]


@pytest.mark.parametrize("stagger", [True, False])
@pytest.mark.thorough_after(1)
def test_an_env_that_cannot_be_reset_early_trains(stagger, caplog):
    run = train_serially(env=envs.MustFinish, stagger=stagger, **QUICK)
    assert (run.restarts, greedy()) == (0, 10) and ("--no-stagger" in caplog.text) == stagger


def test_a_module_that_trains_as_it_is_imported_is_named():
    Path("script.py").write_text("import axiomrl\nfrom tests.awkward_envs import Cue\naxiomrl.train(env=Cue)")
    with pytest.raises(axiomrl.SettingsError, match=r"script\.py starts a run as it is imported"):
        train_serially(env="script.py:Cue")


@pytest.mark.thorough
def test_a_module_that_computes_as_it_is_imported_does_not_hang_its_workers(launch):
    """Its threads do not outlive a fork, and this env waits for one."""
    Path("pooled.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from tests.awkward_envs import Cue\n"
        "POOL = ThreadPoolExecutor(1)\n"
        "POOL.submit(int).result()\n"
        "class Pooled(Cue):\n"
        "    def pay(self, action): return POOL.submit(int, 1).result()\n"
    )
    run = launch("--env", "pooled.py:Pooled", "--num-envs", 4, "--total-steps", 600, "--step-timeout", 20)
    assert (run.wait(), run.summary["restarts"], run.summary["episode_return"]) == (0, 0, 10), run.output


@pytest.mark.parametrize(
    ("env", "settings", "fault"),
    [
        ("Cue", {}, None),
        ("one_object", {}, "the same object each time"),
        ("Pops", {"env_kwargs": {"config": {"wage": 1}}}, "changes its --env-kwargs in place"),
        ("Pair", {}, "the order of possible_agents changes"),
        ("Cue", {"wrappers": "tests.awkward_envs:Centres"}, "Centres keeps running statistics"),
        ("MustFinish", {}, "train with --no-stagger"),
        ("Unseeded", {}, "--deterministic will not repeat"),
        ("Gives", {"env_kwargs": {"what": "fractions", "dtype": "uint8"}}, "has the dtype float32"),
    ],
)
@pytest.mark.thorough
def test_check_finds_each_careless_habit(env, settings, fault):
    faults = check_thoroughly(Config(env=f"tests.awkward_envs:{env}", **settings), 33).faults
    assert any(fault in each for each in faults.values()) if fault else not faults
