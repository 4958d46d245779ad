"""A dataset runs none of its author's code without trust, and takes no secret of the user's with it."""

import json
from pathlib import Path

import pytest

import axiomrl
from tests.commands import axiomrl_command
from tests.running import train_serially

pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

METADATA = Path("datasets/one-v0/data/metadata.json")
POLE = "import gymnasium\ndef make(**kwargs):\n    return gymnasium.make('CartPole-v1')\n"
MARK = "open('sprung', 'w').close()\n"


@pytest.fixture(autouse=True)
def datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def recorded(**settings):
    train_serially(total_steps=1, **settings)
    axiomrl_command("record", "run", "--dataset", "one-v0", "--episodes", 1)
    return json.loads(METADATA.read_text())


def clone(**settings):
    small = {"serial": True, "total_steps": 1, "eval_episodes": 1, "hidden": 4}
    return axiomrl.train(algo="bc", dataset="one-v0", **small | settings)


def test_a_recording_keeps_its_secrets_and_paths_with_its_maker(monkeypatch, tmp_path):
    Path("pole.py").write_text(POLE)
    monkeypatch.setenv("POLE_TOKEN", "hush")
    kwargs = {"api_key": "hush", "token": "${POLE_TOKEN}", "size": 3}
    stored = recorded(env="pole.py:make", env_kwargs=kwargs)
    assert "hush" not in str(stored) and str(tmp_path) not in str(stored)
    assert "api_key: hush" in (clone().dir / "config.yaml").read_text()

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another"))
    with pytest.raises(axiomrl.SettingsError, match=r"--env 'pole.py:make'.* --trust-code"):
        clone()
    with pytest.raises(axiomrl.SettingsError, match="does not hold its env's api_key"):
        clone(trust_code=True)
    assert clone(trust_code=True, env_kwargs={}).status == "finished"


def test_a_dataset_sets_its_env_alone_and_a_registered_id_needs_no_trust(monkeypatch, tmp_path):
    stored = recorded(env="FrozenLake-v1", env_kwargs={"map_name": "8x8"})
    stored["axiomrl"] |= {"label": "theirs", "callbacks": ["builtins:open"], "trust_code": True}
    METADATA.write_text(json.dumps(stored))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another"))
    assert "label: null" in (clone(no_code=True).dir / "config.yaml").read_text()


@pytest.mark.thorough_after(2)
@pytest.mark.parametrize(
    ("change", "lacks", "settings"),
    [
        ({"entry_point": "theirs:make"}, "observation_space", {"env": "CartPole-v1"}),
        ({"entry_point": "theirs:make"}, "axiomrl", {}),
        ({"additional_wrappers": [{"name": "", "entry_point": "theirs:make", "kwargs": {}}]}, "axiomrl", {}),
        ({"kwargs": {"program": "./theirs.py"}}, "axiomrl", {}),
    ],
)
def test_the_code_in_a_datasets_spec_is_refused(change, lacks, settings):
    stored = recorded()
    Path("theirs.py").write_text(MARK + POLE)
    del stored[lacks]
    stored["env_spec"] = json.dumps(json.loads(stored["env_spec"]) | change)
    METADATA.write_text(json.dumps(stored))
    for consent, advice in ({}, "--trust-code"), ({"no_code": True}, "--no-code"):
        with pytest.raises(axiomrl.SettingsError, match="theirs") as refusal:
            clone(**settings, **consent)
        assert advice in str(refusal.value)
    assert not Path("sprung").exists()
