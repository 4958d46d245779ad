"""A stored run's code finds what it imported from an earlier release."""

import json
import pickle
import tarfile
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.models import value_scales
from axiomrl.usercode.moved import unpickle
from tests.running import ROOT, train_serially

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


@pytest.mark.parametrize(
    ("algo", "size", "value"),
    [("dqn", 4, 6.08228), ("pqn", 4, 7.80358), ("fasttd3", 3, -10.64607), ("impala", 4, 8.47474)],
)
def test_a_run_that_kept_a_copy_of_a_released_algorithms_file_acts_as_it_did_and_resumes(algo, size, value):
    """1e95a86 trained each run from a copy of its file, and gave that value to an observation of ones."""
    with tarfile.open(ROOT / "tests/fixtures/format-4-copies.tar.xz") as archive:
        archive.extractall(filter="data")
    run = Path(f"kept-{algo}")
    assert axiomrl.load(run, trust_code=True).value([1.0] * size) == pytest.approx(value, abs=1e-4)
    before = json.loads((run / "summary.json").read_text())
    assert (
        axiomrl.train(run_dir=run, total_steps=250, trust_code=True).gradient_steps > before["gradient_steps"]
    )


def test_a_name_that_is_gone_is_named():
    Path("mine.py").write_text(OLD_FILE.format(name="Vanished"))
    with pytest.raises(axiomrl.SettingsError, match=r"no longer has axiomrl\.models\.policy\.Vanished"):
        train_serially(algo="mine.py:Mine")
