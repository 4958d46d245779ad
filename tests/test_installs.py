"""Installs the committed code as a user would, outside the checkout, and uses it. Needs a package index."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.running import ROOT, isolated

pytestmark = pytest.mark.thorough
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"].keys() - {"dev"}
TORCH = next(
    line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith("torch==")
)
TRAIN = (
    "axiomrl-run --run-dir run --total-steps 300 --num-envs 2 --rollout 16 --minibatches 2 --num-workers 1"
)
TRAINED = f"{TRAIN} --serial"
EVALUATE = "axiomrl eval run --episodes 1"
USES = {
    "atari": [f"{TRAIN} --env ALE/Pong-v5", EVALUATE],
    "box2d": [f"{TRAIN} --env LunarLander-v3", EVALUATE],
    "envpool": [f"{TRAIN} --env envpool:HalfCheetah-v4", EVALUATE],
    "hub": [TRAINED, "axiomrl push run me/pole --dry-run"],
    "minigrid": [f"{TRAIN} --env MiniGrid-DoorKey-6x6-v0", EVALUATE],
    "mjlab": [f"{TRAIN} --env mjlab:Mjlab-Cartpole-Balance", EVALUATE],
    "mujoco": [f"{TRAIN} --env Hopper-v5", EVALUATE],
    "pettingzoo": [
        f"{TRAIN} --env pettingzoo.classic.tictactoe_v3:env --self-play",
        f"{EVALUATE} --opponent random",
        "axiomrl check mpe2.simple_spread_v4:parallel_env",
    ],
    "pgx": [f"{TRAIN} --env pgx:minatar-breakout", EVALUATE],
    "playground": [f"{TRAIN} --env playground:CartpoleSwingup", EVALUATE],
    "popgym": [f"{TRAIN} --env popgym-RepeatPreviousEasy-v0", EVALUATE],
    "vmas": [f"{TRAIN} --env vmas:balance --algo mappo", EVALUATE],
    "vizdoom": [f"{TRAIN} --env VizdoomBasic-v1", EVALUATE],
    "minari": [
        TRAINED,
        "axiomrl record run --dataset pole-v0 --episodes 2",
        "axiomrl-run --algo bc --dataset pole-v0 --total-steps 1 --serial",
    ],
    "onnx": [TRAINED, "axiomrl export run --output policy.onnx"],
    "optuna": ["axiomrl sweep search.yaml"],
    "play": [TRAINED, "axiomrl play run --video run.mp4", "axiomrl play run"],
    "plot": [TRAINED, "axiomrl plot run --output run.png", "axiomrl compare run"],
    "ray": [f"{TRAIN} --ray local"],
    "slurm": ["axiomrl sweep jobs.yaml"],
    "wandb": [f"{TRAINED} --wandb trial"],
    "all": [f"{TRAIN} --env ALE/Pong-v5", "axiomrl export run --output policy.onnx"],
}
SWEEP = {"settings": {"total_steps": 300, "num_envs": 2, "serial": True}, "cpus_per_run": 1}
SWEEPS = {
    "search.yaml": SWEEP | {"search": {"epochs": [1, 2]}, "trials": 1},
    "jobs.yaml": SWEEP | {"grid": {"epochs": [1]}, "submitit": {"cluster": "local"}},
}


class Venv:
    def __init__(self, folder, lender=None, maker=(sys.executable, "-m", "venv")):
        """With a `lender`, it starts with that one's packages, which spares it installing torch."""
        subprocess.run([*maker, folder], check=True)
        self.bin, self.packages = folder / "bin", next(folder.glob("lib/*/site-packages"))
        if lender:
            (self.packages / "lent.pth").write_text(str(lender.packages))

    def pip(self, *arguments):
        subprocess.run([self.bin / "pip", "--quiet", *arguments], check=True)

    def run(self, line):
        program, *arguments = shlex.split(line)
        command = [self.bin / program, *arguments]
        own = {"PYTHONPATH": "", "MINARI_DATASETS_PATH": str(Path("datasets").absolute())}
        own |= {"WANDB_MODE": "offline", "SDL_VIDEODRIVER": "dummy"}
        command = isolated(*command) if "--ray" in line else command
        return subprocess.run(command, env=os.environ | own, capture_output=True, text=True, check=False)

    def output(self, line):
        done = self.run(line)
        assert done.returncode == 0, done.stderr
        return done.stderr + done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A wheel, and a venv with its dependencies alone."""
    folder = tmp_path_factory.mktemp("built")
    base = Venv(folder / "venv")
    base.pip("wheel", "--no-deps", "--wheel-dir", folder, f"git+{ROOT.as_uri()}")
    (wheel,) = folder.glob("*.whl")
    base.pip("install", wheel, TORCH)
    base.pip("uninstall", "--yes", "axiomrl")
    return wheel, base


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_with_no_extra_it_trains_from_a_preset_evaluates_and_names_what_is_missing(source, built, tmp_path):
    wheel, base = built
    venv = Venv(tmp_path / "venv", base)
    venv.pip("install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    venv.output("axiomrl-run --algo appo --num-workers 32 --total-steps 100_000 --run-dir pole")
    assert json.loads(venv.output("axiomrl eval pole --json"))["mean_return"] > 100
    assert "Preset: acrobot" in venv.output(f"{TRAIN} --env Acrobot-v1")
    assert "envpool" not in venv.output("pip list")
    refused = venv.run("axiomrl-run --env Hopper-v5")
    assert refused.returncode == 2 and "needs the mujoco extra" in refused.stderr


def under_conda(folder, *packages):
    assert shutil.which("micromamba"), "this check needs micromamba on the PATH"
    create = ("micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
    return Venv(folder, maker=(*create, "python=3.11", "pip", *packages, "--prefix"))


def test_it_installs_and_learns_under_conda(built, tmp_path):
    conda = under_conda(tmp_path / "conda")
    conda.pip("install", built[0], TORCH)
    conda.output("axiomrl-run --algo appo --num-workers 32 --total-steps 100_000 --run-dir pole")
    assert json.loads(conda.output("axiomrl eval pole --json"))["mean_return"] > 100


def test_it_trains_and_exports_on_the_lowest_versions_that_it_declares(built, tmp_path):
    extras = PROJECT["optional-dependencies"]
    ranges = PROJECT["dependencies"] + extras["onnx"] + extras["wandb"]
    lowest = {each.partition(">=")[0]: each.partition(",")[0].replace(">=", "==") for each in ranges}
    # conda-forge's torch, since PyPI's brings gigabytes of CUDA.
    venv = under_conda(tmp_path / "conda", lowest.pop("torch").replace("torch==", "pytorch-cpu="))
    venv.pip("install", built[0], *lowest.values())
    venv.output("axiomrl-run --total-steps 100_000 --run-dir appo --wandb trial")
    assert json.loads(venv.output("axiomrl eval appo --json"))["mean_return"] > 100
    others = {"gru": "--rnn gru", "dqn": "--algo dqn", "sac": "--algo sac --env Pendulum-v1"}
    for name, flags in others.items():
        venv.output(f"axiomrl-run {flags} --total-steps 6000 --max-seconds 5 --run-dir {name}")
    for name in ("appo", *others):
        for suffix in ("pt2", "onnx"):
            venv.output(f"axiomrl export {name} --output {name}.{suffix}")


@pytest.mark.parametrize("extra", sorted(EXTRAS))
def test_an_extra_brings_all_that_its_feature_needs(extra, built, tmp_path):
    wheel, base = built
    venv = Venv(tmp_path / "venv", base)
    venv.pip("install", "--no-compile", f"{wheel}[{extra}]")
    for name, sweep in SWEEPS.items():
        Path(name).write_text(json.dumps(sweep))
    for line in USES[extra]:
        assert "warning: Skipping" not in venv.output(line)
