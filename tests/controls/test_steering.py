"""Schedules, callbacks that steer, and what an update reports."""

from pathlib import Path

import numpy as np
import pytest
import torch

import axiomrl
from axiomrl import Config, SettingsError
from axiomrl.algorithms.parts.losses import diagnose
from axiomrl.cli.flags import parse_flags
from axiomrl.config.steerable import scheduled_values, steerable
from tests.controls.envs import CLOCK, EVERY_SOURCE
from tests.running import train_serially, weights_of


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.4..0", [0.4, 0.3, 0.2, 0]),
        ("0..1..0", [0, 0.5, 1, 0]),
        ("1 .. 0@0.25", [1, 0, 0, 0]),
        ("1..1@.5..1e-1", [1, 1, 1, 0.1]),
    ],
)
def test_a_schedule_runs_through_its_points(text, values):
    config = parse_flags(["--clip", text])
    assert [scheduled_values(config, at)["clip"] for at in (0, 0.25, 0.5, 1)] == pytest.approx(values)


@pytest.mark.parametrize("text", ["0.9..", "0.9..1.5", "0.9...8", "0@0.6..1@0.2", "0..nan", "0,9..1"])
def test_a_bad_schedule_is_refused(text):
    with pytest.raises(SettingsError, match="gamma cannot be"):
        Config(gamma=text)


@pytest.mark.parametrize(
    ("algo", "values"),
    [
        (
            "appo",
            {
                "lr": 0.01,
                "gamma": 0.5,
                "gae_lambda": 0.5,
                "clip": 0.01,
                "entropy_weight": 0.5,
                "value_weight": 2,
                "max_grad_norm": 0.125,
                "reward_clip": 0.5,
                "kl_stop": 0.01,
            },
        ),
        ("td3", {"gamma": 0.5, "target_rate": 0.25, "replay_ratio": 0.5, "target_noise": 0.5}),
    ],
)
@pytest.mark.thorough_after(1)
def test_a_value_that_is_set_or_scheduled_learns_as_one_that_was_given(algo, values):
    usual = {
        "algo": algo,
        "env": "Pendulum-v1",
        "lr_schedule": "constant",
        "hidden": [8],
        "learning_starts": 100,
    }

    class Sets(axiomrl.Callback):
        def on_start(self, run):
            run.set(**values)

    given = weights_of(train_serially(run_dir="given", **usual, **values))
    flat = {name: f"{value}..{value}" for name, value in values.items()}
    assert torch.allclose(weights_of(train_serially(run_dir="flat", **usual, **flat)), given, atol=1e-4)
    assert torch.allclose(
        weights_of(train_serially(run_dir="set", callbacks=Sets(), **usual)), given, atol=1e-4
    )
    assert not torch.allclose(weights_of(train_serially(run_dir="usual", **usual)), given, atol=1e-4)
    assert values.keys() <= steerable(algo).keys()


class StopsAt(axiomrl.Callback):
    every_steps = 100

    def on_steps(self, run):
        run.stop()


@pytest.mark.thorough
def test_schedules_survive_a_resume_until_a_number_replaces_them():
    first = train_serially(
        lr=lambda progress: 0.01 * progress, clip="0.4..0", total_steps=1000, callbacks=StopsAt()
    )
    assert 100 <= first.steps < 140
    second = axiomrl.train(run_dir="run", callbacks=StopsAt()).metrics[-1]
    began = second["setting/lr"] / 0.01
    assert began == pytest.approx(second["steps"] / 1000, abs=0.04) and second["steps"] >= 200
    assert second["setting/clip"] == pytest.approx(0.4 * (1 - began))
    assert "setting/clip" not in axiomrl.train(run_dir="run", clip=0.4, callbacks=StopsAt()).metrics[-1]
    with pytest.raises(SettingsError, match=r"--no-code refuses.*--lr"):
        axiomrl.train(run_dir="run", no_code=True)


def test_values_that_a_setting_cannot_take_are_refused():
    with pytest.raises(SettingsError, match="gamma cannot become 2"):
        train_serially(gamma=lambda progress: 2 * progress)
    with pytest.raises(SettingsError, match="'epochs' cannot change"):
        train_serially(callbacks=lambda run, _: run.set(epochs=3))


class Promotes(axiomrl.Callback):
    every_episodes = 6

    def on_episodes(self, run, episodes):
        level = run.get_env_attr("level")
        run.state.setdefault("seen", []).append((level, episodes["episode_return"], episodes["info/level"]))
        run.set_env_attr("level", level + 1)
        run.set(entropy_weight=0.25)
        run.log(level=level + 1)

    def on_end(self, run):
        Path("seen").write_text(repr(run.state["seen"]))


@pytest.mark.parametrize(
    "where", [CLOCK, EVERY_SOURCE[2], EVERY_SOURCE[4], CLOCK | {"serial": False, "num_workers": 2}]
)
@pytest.mark.thorough
def test_a_curriculum_never_sees_old_episodes_and_resumes_where_it_was(where):
    before = 0
    for steps in (1000, 2000):
        run = train_serially(**where, callbacks="tests.controls.test_steering:Promotes", total_steps=steps)
        seen = eval(Path("seen").read_text())
        assert seen == [(level,) * 3 for level in range(len(seen))] and len(seen) > before
        before = len(seen)
    logged = [line["level"] for line in run.metrics if "level" in line]  # a line may have no promotion
    assert logged[-1] == len(seen) and run.metrics[-1]["setting/entropy_weight"] == 0.25
    assert (
        "setting/entropy_weight"
        not in axiomrl.train(
            Config(callbacks=()), run_dir="run", total_steps=run.steps + 1, entropy_weight=0.1
        ).metrics[-1]
    )


def test_what_a_report_logs_lands_in_its_own_line():
    run = train_serially(callbacks=lambda run, metrics: run.log(double=np.float32(2 * metrics["steps"])))
    assert [line["double"] for line in run.metrics] == [2 * line["steps"] for line in run.metrics] != []


def test_an_attribute_that_is_not_there_is_named():
    with pytest.raises(AttributeError, match="no attribute 'levl'"):
        train_serially(**CLOCK, callbacks=lambda run, _: run.get_env_attr("levl"), checkpoint_seconds=1e-9)


def test_with_no_env_at_hand_an_attribute_is_the_one_last_set_or_read():
    seen = []

    class Asks(axiomrl.Callback):
        every_steps = 1

        def on_start(self, run):
            seen.append(run.get_env_attr("level", "default"))

        def on_steps(self, run):
            run.get_env_attr("level")

        def on_end(self, run):
            seen.append(run.get_env_attr("level"))
            run.set_env_attr("level", 7)
            seen.append(run.get_env_attr("level"))

    train_serially(**CLOCK, env_kwargs={"level": 2}, callbacks=Asks(), total_steps=40)
    assert seen == ["default", 2, 7]


def test_kl_stop_ends_the_epochs_early():
    hasty = {"algo": "ppo", "epochs": 20, "minibatches": 2, "lr": 0.02}
    free, held = (train_serially(run_dir=str(limit), kl_stop=limit, **hasty) for limit in (1e9, 1e-3))
    assert free.metrics[-1]["epochs_made"] == 20 > 4 * held.metrics[-1]["epochs_made"]
    assert held.gradient_steps < free.gradient_steps / 4


def test_the_diagnostics_are_the_textbook_ones():
    log_ratio, value, target = np.random.default_rng(0).normal(size=(3, 2, 50)) * 0.3
    valid = target < 0.3
    seen = torch.tensor(np.stack([log_ratio, value, target, valid]))
    found = diagnose([seen[:, :1], seen[:, 1:]], 1, 0.2)
    assert found["clip_fraction"].item() == pytest.approx((abs(np.exp(log_ratio) - 1) > 0.2)[valid].mean())
    assert found["explained_variance"].item() == pytest.approx(
        1 - (target - value)[0, valid[0]].var() / target[0, valid[0]].var()
    )


@pytest.mark.thorough
def test_an_extra_loss_sees_the_features_and_names_its_terms():
    def extra(policy, batch, output, features):
        return {"small": 10 * features.square().mean(-1), "constant": torch.tensor(3.0)}

    usual = {
        "env": "Pendulum-v1",
        "initial_std": 0.3,
        "total_steps": 1000,
        "extra_loss": extra,
        "checkpoint_seconds": 1e-9,
    }
    first, *_, last = train_serially(**usual).metrics
    assert (
        last["extra_loss/constant"] == pytest.approx(3)
        and last["extra_loss/small"] < first["extra_loss/small"] / 4
    )
    assert first["action_std"] == pytest.approx(0.3, rel=0.1)


@pytest.mark.thorough
def test_numpys_numbers_are_plain_data_and_our_metrics_cannot_be_overwritten():
    train_serially(**CLOCK, callbacks=lambda run, _: run.set_env_attr("level", np.float32(3)))
    assert axiomrl.train(run_dir="run", env=CLOCK["env"], total_steps=900, no_code=True).episode_return == 3
    with pytest.raises(ValueError, match="cannot log episode_return"):
        train_serially(callbacks=lambda run, _: run.log(episode_return=1), run_dir="other")
