"""A stored run's code finds what it imported from an earlier release."""

import pickle
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.models import value_scales
from axiomrl.usercode.moved import unpickle
from tests.running import train_serially

RELEASED = Path(__file__).with_name("imported_names.txt").read_text().split()
OLD_FILE = """from axiomrl.algorithms import PPO
from axiomrl.envs.observations import MASK_KEY
from axiomrl.models.policy import ActorCriticPolicy, {name}


class Network(ActorCriticPolicy):
    kind = MASK_KEY


class Mine(PPO):
    network = Network
"""


def pickled(module, name):
    return f"c{module}\n{name}\n.".encode()


def test_a_pickle_finds_each_class_and_function_that_a_released_algorithm_imported():
    for module, name in (line.split(":") for line in RELEASED):
        assert callable(unpickle(pickled(module, name)))


def test_a_pickle_finds_a_name_through_a_module_that_has_moved():
    module = unpickle(b"ccloudpickle.cloudpickle\nsubimport\n(Vaxiomrl.envs.observations\ntR.")
    assert module.MASK_KEY == "action_mask" and not hasattr(module, "no_such_name")


def test_a_pickled_copy_of_fasttd3_keeps_the_envs_unit_for_even_atoms():
    unit = unpickle(pickle.dumps(value_scales.RewardUnit))(legacy=True)
    unit.rescale(torch.tensor([50.0]), torch.ones(1))
    assert isinstance(unit, value_scales.RewardUnit) and unit.size == 1


def test_a_runs_copy_of_a_file_with_old_imports_opens_and_the_new_places_are_named(caplog):
    Path("mine.py").write_text(OLD_FILE.format(name="Judgement"))
    train_serially(algo="mine.py:Mine", total_steps=1)
    Path("mine.py").unlink()
    caplog.clear()
    assert axiomrl.load("run").policy.kind == "action_mask"
    assert "Import MASK_KEY from axiomrl.envs.spaces." in caplog.text
    assert "Import PolicyOutput from axiomrl.models." in caplog.text


def test_a_name_that_is_gone_is_named():
    Path("mine.py").write_text(OLD_FILE.format(name="Vanished"))
    with pytest.raises(axiomrl.SettingsError, match=r"no longer has axiomrl\.models\.policy\.Vanished"):
        train_serially(algo="mine.py:Mine")
