"""What follows from the declarations of settings."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from axiomrl import Config, SettingsError
from axiomrl.algorithms import APPO, DQN, MAPPO, Setting, Unused, Uses
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.config.own_settings import fixed_settings, used_settings
from axiomrl.config.settings import LearningSettings, ReplaySettings, declared
from axiomrl.config.traits import Excludes, Follows, Needs
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.experiment.preparing.merging import for_resumed_run
from axiomrl.experiment.preparing.refusals import check_settings
from tests.algorithms.plain import BOX, random_minibatch
from tests.batches import CHOICE, acted_batch, make_algorithm, make_qmix
from tests.running import ROOT, train_serially


@pytest.mark.parametrize("algo", BUILT_IN_ALGORITHMS)
def test_an_update_reads_no_setting_that_is_said_to_have_no_effect(algo, monkeypatch):
    actions = CHOICE if algo in ("dqn", "rainbow", "pqn", "qmix") else BOX
    make = make_qmix if algo == "qmix" else partial(make_algorithm, algo, actions=actions)
    teacher = {"teacher": lambda observation: observation[:2]} if algo == "dagger" else {}
    algorithm, read = make(hidden=8, replay_size=500, minibatches=2, compile=False, **teacher), set()
    monkeypatch.setattr(
        Config,
        "__getattribute__",
        lambda config, name: read.add(name) or object.__getattribute__(config, name),
    )
    if algorithm.learns_from == "dataset":
        algorithm.learn(random_minibatch(actions))
    else:
        algorithm.update(acted_batch(algorithm.policy) | {"column": torch.arange(6)[None]}, 0)
    if algorithm.learns_from == "replay":
        algorithm.learn(random_minibatch(actions))
        algorithm.exploration(0)
    read &= {*LearningSettings.model_fields, *ReplaySettings.model_fields}
    only_in_a_metric = {"clip"} if algo in ("a2c", "impala") else set()
    assert read - used_settings(type(algorithm)).keys() == only_in_a_metric


def test_every_rule_names_a_setting():
    named = {name for rule in declared(Needs).values() for name in rule.settings}
    named |= {name for rule in declared(Follows).values() for name in rule.settings}
    named |= {name for rule in declared(Excludes).values() for name in rule.reasons}
    assert named <= Config.model_fields.keys()


class Undeclared(APPO):
    def objective(self, log_ratio, advantages):
        return self.settings.n_step * log_ratio * advantages


class Declared(Undeclared):
    uses = Uses("n_step", "teacher", epochs=1)
    width = Setting(4, "A width.", unused=Unused(lambda config: config.n_step > 1, "there are many steps"))


def test_a_users_class_may_read_any_setting_and_is_warned_once_it_says_which(caplog):
    train_serially(algo=Undeclared, n_step=3, expectile=0.5, total_steps=32)
    assert "no effect" not in caplog.text
    run = train_serially(
        algo=Declared, n_step=3, expectile=0.5, width=2, teacher="a", total_steps=32, run_dir="b"
    )
    assert re.findall(r"(--\S+) has no effect", caplog.text) == ["--expectile", "--width"]
    assert "\nepochs: 1\n" in (run.dir / "config.yaml").read_text()


@pytest.mark.parametrize(("atoms", "unused"), [(1, "--value-limit"), (5, "--final-exploration")])
def test_rainbow_says_which_settings_its_switches_leave_unused(atoms, unused, caplog):
    given = {"atoms": atoms, "noisy": atoms > 1, "value_limit": 9, "final_exploration": 0.1}
    train_serially(algo="rainbow", total_steps=32, replay_size=500, **given)
    assert re.findall(r"(--\S+) has no effect", caplog.text) == [unused]


def test_a_subclass_keeps_what_its_bases_fix_unless_it_names_that_again():
    class Recurrent(DQN):
        uses = Uses("rnn")

    class Short(MAPPO):
        uses = Uses(epochs=1)

    assert fixed_settings(Recurrent) == {"extra_loss": None}
    assert fixed_settings(Short) == {"critic": "central", "epochs": 1}


def test_a_misspelt_declaration_is_refused():
    class Misspelt(APPO):
        uses = Uses("n_steps")

    with pytest.raises(SettingsError, match="uses 'n_steps', which is no setting; did you mean 'n_step'"):
        train_serially(algo=Misspelt)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval_target": 0}, "--eval-target needs --eval-every"),
        ({"reopen_exploration": True}, "--reopen-exploration needs --init-from"),
        ({"history": 2, "frame_stack": 4}, "--history and --frame-stack do not go together: this env stacks"),
        ({"learners": 2, "cuda_graphs": True}, "--learners and --cuda-graphs do not go together"),
        ({"algo": "dagger", "curiosity": "rnd"}, "--algo dagger needs --curiosity none"),
        ({"algo": "dqn", "curiosity": "rnd"}, "which is for a2c, appo, impala, mappo, ppo, pqn, qmix$"),
        ({"learners": 2, "cuda_graphs": False}, None),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, message):
    config = Config(**settings)
    if message is None:
        return check_settings(config, find_algorithm(config.algo))
    with pytest.raises(SettingsError, match=message):
        check_settings(config, find_algorithm(config.algo))


def test_a_resume_works_out_afresh_only_what_follows_from_its_changes():
    stored = Config(num_workers=3, inference="central", compile=False, max_policy_lag=7)
    config = for_resumed_run(Config(num_envs=32), stored)
    assert (config.num_workers, config.max_policy_lag) == (None, None)
    assert (config.inference, config.compile) == ("central", False)


@pytest.mark.parametrize("algo", ["dqn", "pqn", "fasttd3"])
def test_the_files_to_imitate_import_only_what_is_exported(algo):
    source = Path(ROOT, "axiomrl", "algorithms", f"{algo}.py").read_text()
    assert set(re.findall(r"^from (axiomrl\S*)", source, re.MULTILINE)) == {
        "axiomrl.algorithms",
        "axiomrl.models",
    }


def test_the_settings_and_the_carry_load_no_torch():
    code = (
        "import sys, axiomrl.cli.flags; from axiomrl.models import carry; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
