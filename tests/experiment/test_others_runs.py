"""Another's run may name any code. None of it runs without --trust-code."""

import pickle
import shutil
import subprocess
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.cli.flags import parse_flags
from axiomrl.usercode.pickles import signed_pickle, trusted_value
from axiomrl.usercode.snapshot import sha256
from tests.commands import axiomrl_command
from tests.running import BIN, checkpoint_steps, train_serially

TRAP = "builtins:open"
MARK = "open('sprung', 'w').close()\n"
OWN = """
import dataclasses, torch
from gymnasium.envs.classic_control import CartPoleEnv

def pole(**kwargs):
    return CartPoleEnv()

def encoder(shape):
    return torch.nn.Linear(shape[0], 3)

@dataclasses.dataclass
class Stage:
    reports: int = 0

def count(run, metrics):
    run.state.setdefault("stage", Stage()).reports += 1
    run.log(reports=run.state["stage"].reports)
"""
COMMAND = {"env": "own.py:pole", "env_kwargs": {"map": "maps/a.txt"}, "encoder": "own.py:encoder"}
OPENS = {
    "eval": lambda *flags: axiomrl_command("eval", "run", *flags),
    "play": lambda *flags: axiomrl_command("play", "run", "--video", "run.gif", *flags),
    "record": lambda *flags: axiomrl_command("record", "run", "--dataset", "taken-v0", *flags),
    "resume": lambda *flags: axiomrl.train(parse_flags(["--run-dir", "run", "--total-steps", "400", *flags])),
}


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "run"
    return train_serially(run_dir=folder, minibatches=1, epochs=1, total_steps=1).dir


@pytest.fixture
def doctored(plain_run):
    """Puts a run into the folder `run`, with settings that were edited after it was signed."""

    def copy_with(**settings):
        shutil.copytree(plain_run, "run")
        edit(lambda data: data["config"].update(settings))
        Path("run/config.yaml").unlink()

    return copy_with


def edit(change):
    file = Path(f"run/checkpoints/step-{checkpoint_steps('run')[-1]}.pt")
    change(data := torch.load(file))
    torch.save(data, file)


@pytest.fixture
def become_another(monkeypatch, tmp_path):
    """From its call on, this is another user, or a fresh container."""
    return lambda: monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another"))


def refused(match=""):
    return pytest.raises(axiomrl.SettingsError, match=f"{match}.* --trust-code")


@pytest.mark.parametrize("command", OPENS)
@pytest.mark.parametrize("env", [TRAP, "axiomrl.linux:os.open", "this:CartPole-v1"])
def test_an_env_by_import_path_is_refused_by_name(command, env, doctored):
    doctored(env=env, env_kwargs={"file": "sprung", "mode": "w"}, vectorize="auto")
    with pytest.raises(axiomrl.SettingsError, match=f"--no-code refuses .* --env '{env}'"):
        OPENS[command]("--no-code", "--trust-code")
    with pytest.raises(axiomrl.SettingsError, match=f"--env '{env}'.* --trust-code"):
        OPENS[command]()
    assert not Path("sprung").exists()


@pytest.mark.parametrize("setting", ["wrappers", "extra_loss", "algo", "encoder", "rnn", "eval_env"])
def test_every_setting_that_names_code_is_refused_on_a_resume(setting, doctored):
    doctored(**{setting: TRAP})
    with pytest.raises(axiomrl.SettingsError, match=f"--no-code refuses .* --{setting.replace('_', '-')}"):
        OPENS["resume"]("--no-code")
    with pytest.raises(axiomrl.SettingsError, match=f"--{setting.replace('_', '-')} .* --trust-code"):
        OPENS["resume"]()


def test_a_pickled_encoder_opens_in_silence_for_its_maker_but_not_with_no_code(caplog):
    train_serially(encoder=lambda shape: torch.nn.Linear(shape[0], 3))
    axiomrl.load("run")
    assert not caplog.text
    for attempt in (
        lambda: axiomrl.load("run", no_code=True),
        lambda: axiomrl_command("export", "run", "--output", "policy.pt2", "--no-code"),
        lambda: train_serially(init_from="run", run_dir="other", no_code=True),
    ):
        with pytest.raises(axiomrl.SettingsError, match=r"--no-code refuses .* --encoder"):
            attempt()


def test_a_config_file_is_not_the_command():
    Path("theirs.yaml").write_text(f"algo: '{TRAP}'\ntheir_setting: 1")
    with pytest.raises(axiomrl.SettingsError, match=r"--no-code refuses .* --algo"):
        axiomrl.train("theirs.yaml", no_code=True)


@pytest.mark.thorough
def test_our_own_classes_registered_ids_and_what_the_command_names_are_used():
    train_serially(env="tests.awkward_envs:Cue")
    assert axiomrl.load("run", no_code=True).act([1, 0]) in (0, 1)
    OPENS["eval"]("--no-code", "--env", "tests.awkward_envs:Cue")
    assert OPENS["resume"]("--no-code", "--env", "tests.awkward_envs:Cue").steps >= 400
    train_serially(algo="ppo", run_dir="pole")
    axiomrl_command("eval", "pole", "--no-code", "--episodes", "1e1")
    assert "no_code" not in Path("run/config.yaml").read_text()


def test_a_run_opens_in_silence_for_its_maker_after_a_move_and_for_others_with_trust(become_another, caplog):
    Path("own.py").write_text(OWN)
    train_serially(**COMMAND, total_steps=1)
    Path("own.py").unlink()
    shutil.move("run", "moved")
    small = {"run_dir": "new", "total_steps": 1}
    ways = [
        lambda **consent: axiomrl.load("moved", **consent),
        lambda **consent: axiomrl.evaluate("moved", 1, **consent),
        lambda **consent: train_serially(init_from="moved", env="CartPole-v1", **small, **consent),
        lambda **consent: train_serially(
            algo="dagger", teacher="moved", env="CartPole-v1", **small, **consent
        ),
        lambda **consent: axiomrl.train("moved/config.yaml", **small, **consent),
    ]
    for way in ways:
        way()
        shutil.rmtree("new", ignore_errors=True)
    assert "trust" not in caplog.text
    become_another()
    for way in ways:
        with refused("own.py:encoder"):
            way()
        way(trust_code=True)
        shutil.rmtree("new", ignore_errors=True)
    with refused("own.py:encoder"):
        axiomrl.train(run_dir="moved", total_steps=40)
    axiomrl.train(run_dir="moved", total_steps=40, trust_code=True)
    axiomrl.evaluate("moved", 1)  # its checkpoints are now this user's


def test_the_same_command_resumes_in_a_fresh_container(become_another):
    Path("own.py").write_text(OWN)
    train_serially(**COMMAND, callbacks="own.py:count", total_steps=1)
    become_another()
    assert train_serially(**COMMAND, callbacks="own.py:count", total_steps=40).metrics[-1]["reports"] > 1


@pytest.mark.parametrize("file", ["own.py", "gymnasium.py"])
def test_an_edited_copy_is_not_the_users_own(file):
    Path("own.py").write_text(OWN)
    train_serially(**COMMAND, total_steps=1)
    Path("own.py").unlink()
    (next(Path("run/code").iterdir()) / file).write_text(MARK + OWN)
    with refused(f"{file} was edited"):
        axiomrl.load("run")
    assert not Path("sprung").exists()


def test_a_run_cannot_trust_itself():
    train_serially(total_steps=1)
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace("extra_loss: null", f"extra_loss: {TRAP}") + "trust_code: true")
    for attempt in ({"run_dir": "run"}, {"config": file}):
        with refused("--extra-loss"):
            axiomrl.train(**attempt)


def test_names_in_a_checkpoints_list_of_code_are_not_looked_up(doctored):
    doctored()
    Path("run/note.py").write_text(MARK)
    edit(
        lambda data: data.update(
            code=[
                {
                    "setting": "env",
                    "folder": "",
                    "marks": {},
                    "copy": "x",
                    "named": ["run.note.x"],
                    "sha256": {},
                }
            ]
        )
    )
    for no_code in (True, False):
        axiomrl.evaluate("run", 1, no_code=no_code)
    assert not Path("sprung").exists()


@pytest.mark.thorough_after(2)
@pytest.mark.parametrize("text", ["run/game", "game", "sh", "os:system", "rm -r", "${HOME}"])
def test_an_argument_that_could_name_a_program_or_a_secret_needs_trust(text, doctored):
    doctored(env_kwargs={"sutton_barto_reward": [text]})
    Path("game").touch()
    with refused("--env-kwargs"):
        axiomrl.evaluate("run", 1)
    axiomrl.evaluate("run", 1, env_kwargs={"sutton_barto_reward": False}, no_code=True)


def test_a_registered_id_with_words_and_numbers_needs_no_trust(become_another):
    train_serially(env="FrozenLake-v1", env_kwargs={"map_name": "8x8", "is_slippery": False}, total_steps=1)
    become_another()
    assert axiomrl.evaluate("run", 1)["episodes"] == 1


def test_a_schedule_among_an_algorithms_own_settings_is_code(doctored):
    doctored(own_rate=TRAP)
    with refused("--own-rate"):
        OPENS["resume"]()


def test_a_member_of_a_population_cannot_name_code():
    train_serially(population=2, total_steps=1)
    edit(lambda data: data["population"]["members"][1]["schedule"][-1]["settings"].update(extra_loss=TRAP))
    with pytest.raises(axiomrl.SettingsError, match="cannot set extra_loss"):
        OPENS["resume"]()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_pickle_of_state_runs_no_code_even_in_a_finished_run(doctored):
    doctored()
    Path("run/checkpoints/steering-0.pkl").write_bytes(pickle.dumps(({}, {}, {"trap": Trap()})))
    with refused("the object .*open"):
        axiomrl.train(run_dir="run")
    assert not Path("sprung").exists()


def test_plain_state_loads_anywhere_and_objects_for_their_maker(become_another):
    plain = [deque([1], 3), {2}, np.arange(3), np.float32(4), torch.ones(2), np.random.default_rng(0)]
    stored, function = signed_pickle(plain), signed_pickle(lambda: 7)
    assert trusted_value(function, "it", axiomrl.Config())() == 7
    become_another()
    assert repr(trusted_value(stored, "it", axiomrl.Config(no_code=True))[:-1]) == repr(plain[:-1])
    with refused():
        trusted_value(function, "it", axiomrl.Config())


@pytest.mark.thorough
def test_a_file_in_the_working_folder_does_not_shadow_a_package():
    pytest.importorskip("minigrid")
    train_serially(env="minigrid:MiniGrid-Empty-5x5-v0", total_steps=1)
    Path("run/minigrid.py").write_text(MARK)
    subprocess.run([BIN / "axiomrl", "eval", ".", "--episodes", "1"], cwd="run", check=True)
    subprocess.run([BIN / "axiomrl-run", "--run-dir", ".", "--total-steps", "40"], cwd="run", check=True)
    assert not Path("run/sprung").exists() and not Path("run/code").exists()


def test_a_run_that_python_itself_imports_from_cannot_hide_a_package(monkeypatch, doctored):
    doctored()
    monkeypatch.syspath_prepend("run")
    Path("run/notes.py").write_text(MARK)
    axiomrl.load("run")
    Path("run/hypothesis.py").write_text(MARK)
    with refused("the module hypothesis"):
        axiomrl.load("run")


def test_a_checkpoints_list_of_code_cannot_make_a_file_the_users_own(doctored):
    doctored()
    Path("gymnasium.py").write_text(MARK)
    hashes = {"gymnasium.py": sha256(MARK.encode())}
    kept = {"setting": "env", "folder": "", "copy": "x", "named": ["gymnasium"], "sha256": hashes}
    edit(lambda data: data.update(code=[kept | {"marks": hashes}]))
    OPENS["resume"]()
    assert not Path("run/code").exists()
