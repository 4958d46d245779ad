"""Another's run may name any code. --no-code runs none of it."""

from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.cli.flags import parse_flags
from tests.commands import axiomrl_command
from tests.running import checkpoint_steps, train_serially

TRAP = "builtins:open"
OPENS = {
    "eval": lambda *flags: axiomrl_command("eval", "run", *flags),
    "play": lambda *flags: axiomrl_command("play", "run", "--video", "run.gif", *flags),
    "record": lambda *flags: axiomrl_command("record", "run", "--dataset", "taken-v0", *flags),
    "resume": lambda *flags: axiomrl.train(parse_flags(["--run-dir", "run", "--total-steps", "400", *flags])),
}


def doctored(**settings):
    train_serially(minibatches=1, epochs=1)
    file = Path(f"run/checkpoints/step-{checkpoint_steps('run')[-1]}.pt")
    data = torch.load(file)
    torch.save(data | {"config": data["config"] | settings}, file)
    Path("run/config.yaml").unlink()


@pytest.mark.parametrize("command", OPENS)
@pytest.mark.parametrize("env", [TRAP, "axiomrl.linux:os.open", "this:CartPole-v1"])
def test_an_env_by_import_path_is_refused_by_name(command, env):
    doctored(env=env, env_kwargs={"file": "sprung", "mode": "w"}, vectorize="auto")
    with pytest.raises(axiomrl.SettingsError, match=f"--no-code refuses .* --env '{env}'"):
        OPENS[command]("--no-code")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("setting", ["wrappers", "extra_loss", "algo", "encoder", "eval_env"])
def test_every_setting_that_names_code_is_refused_on_a_resume(setting):
    doctored(**{setting: TRAP})
    with pytest.raises(axiomrl.SettingsError, match=f"--no-code refuses .* --{setting.replace('_', '-')}"):
        OPENS["resume"]("--no-code")


def test_a_pickled_encoder_is_announced_in_one_line_or_refused(caplog):
    train_serially(encoder=lambda shape: torch.nn.Linear(shape[0], 3))
    axiomrl.load("run")
    assert caplog.text.count("Running the code that run names: --encoder '<python>:lambda'") == 1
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


def test_our_own_classes_registered_ids_and_what_the_command_names_are_used(caplog):
    train_serially(env="tests.awkward_envs:Cue")
    assert axiomrl.load("run", no_code=True).act([1, 0]) in (0, 1)
    OPENS["eval"]("--no-code", "--env", "tests.awkward_envs:Cue")
    assert OPENS["resume"]("--no-code", "--env", "tests.awkward_envs:Cue").steps >= 400
    train_serially(algo="ppo", run_dir="pole")
    axiomrl_command("eval", "pole", "--no-code", "--episodes", "1e1")
    assert "Running the code" not in caplog.text and "no_code" not in Path("run/config.yaml").read_text()
