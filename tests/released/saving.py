"""What the scripts that made the fixtures share. Each works in the current folder.

Nothing is edited after it is saved, except that absolute paths are replaced by ones under /home/user.
Each run or sweep is packed as NAME.tar.xz, which takes a third of the room.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import torch

from tests.released import stored_runs

ENVS = "tests.released.envs"
SMALL = {"serial": True, "device": "cpu", "total_steps": 200, "num_envs": 4, "rollout": 8, "hidden": 4}
SMALL |= {"env": f"{ENVS}:Drift", "keep_checkpoints": 1, "minibatches": 2, "lr": 0.02}
BOX = {"env_kwargs": {"box": True}}
REPLAY = {"learning_starts": 100, "replay_ratio": 0.2, "batch_size": 8, "replay_size": 150}
REPLAY |= {"save_replay": True}
SIMULATOR = {"env": f"{ENVS}:Simulator"}
POPULATION = {"population": 2, "population_every": 100, "population_ranges": {"entropy_weight": [0.001, 0.1]}}
RUNS = {
    "population": POPULATION | BOX | {"total_steps": 400},
    "policies": {"env": f"{ENVS}:Team", "env_kwargs": {"mixed": True}},
    "policies-replay": REPLAY
    | {"env": f"{ENVS}:Team", "algo": "dqn", "policies": {"red_*": "left", "blue_0": "right"}}
    | {"total_steps": 400},
    "gru": BOX | {"rnn": "gru", "rnn_size": 3},
    "lstm": BOX | {"rnn": "lstm", "rnn_size": 3, "algo": "ppo", "history": 2},
    "history": REPLAY | BOX | {"history": 3, "algo": "td3", "n_step": 2, "prioritized": True},
    "simulator": SIMULATOR | {"rnn": "gru", "rnn_size": 3},
    "simulator-history": REPLAY | SIMULATOR | {"history": 3, "algo": "sac"},
    "dagger": BOX | {"algo": "dagger", "teacher": "gru"},
    "hindsight": REPLAY | {"env": f"{ENVS}:Reach", "algo": "dqn", "hindsight": True},
    "curiosity": {"curiosity": "rnd"},
    "kept-code": {"env": "mine.py:Short", "algo": "mine.py:Mine", "encoder": "mine.py:Narrow"},
}
MINE = """from mine_sizes import WIDTH
from torch import nn

from axiomrl.algorithms import PPO
from axiomrl.models.policy import ActorCriticPolicy
from tests.released.envs import Drift


class Short(Drift):
    def __init__(self):
        super().__init__(box=True, size=5)


class Narrow(nn.Sequential):
    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], WIDTH), nn.Tanh())


class MyPolicy(ActorCriticPolicy):
    kind = "mine"


class Mine(PPO):
    network = MyPolicy
"""
ROOT = str(Path(__file__).parents[2])
PACKAGES = bytes(Path(torch.__file__).parents[1])
SWEPT = {name: value for name, value in SMALL.items() if name != "lr"} | {"env": f"{ENVS}:StopsItsSweep"}
SEARCH = {"search": {"lr": {"low": 0.001, "high": 0.1, "log": True}}}
# Each sweep finishes one trial. It is then extended, and stopped in the middle of its second.
SWEEPS = {
    "grid": [{"grid": {"lr": [0.01]}}, {"grid": {"lr": [0.01, 0.03]}}],
    "search": [SEARCH | {"trials": 1}, SEARCH | {"trials": 2}],
}


def save_sweep(name):
    for spec, variables in zip(SWEEPS[name], [{}, {"STOP_SWEEP": "1"}], strict=True):
        Path(f"{name}.yaml").write_text(json.dumps({"settings": SWEPT, "dir": name} | spec, indent=1) + "\n")
        command = [Path(sys.executable).with_name("axiomrl"), "sweep", f"{name}.yaml"]
        assert subprocess.run(command, env=os.environ | variables).returncode == 143 * len(variables)


def moved(value):
    if isinstance(value, str):
        return value.replace(str(Path.cwd()), "/home/user/project").replace(ROOT, "/home/user/axiomrl")
    if isinstance(value, bytes):  # a pickle, in which a text must keep its length
        return value.replace(PACKAGES, b"/home/user/packages".ljust(len(PACKAGES), b"_"))
    if type(value) is dict:
        return {moved(key): moved(item) for key, item in value.items()}
    return type(value)(map(moved, value)) if type(value) in (list, tuple) else value


def tidy():
    for pattern in ("events.*", ".lock", "provenance.jsonl", "best.pt", "*.log", "mine*.py", "*.pyc"):
        for spare in list(Path().rglob(pattern)):
            if spare.suffix != ".py" or spare.parent == Path():
                spare.unlink()
    for copy in list(Path().rglob("code/*/tests")):
        if copy.parts[0] not in ("kept-code", "pushed"):  # whose networks are built from the copy
            shutil.rmtree(copy)
    for file in filter(Path.is_file, Path().rglob("*")):
        if any(path in file.read_bytes() for path in (bytes(Path.cwd()), ROOT.encode(), PACKAGES)):
            if file.suffix == ".pt":
                torch.save(moved(torch.load(file, weights_only=True)), file)
            else:
                file.write_text(moved(file.read_text()))


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", int(member.mtime)
    return member


def pack():
    for folder in [path for path in Path().iterdir() if path.is_dir()]:
        with tarfile.open(f"{folder}.tar.xz", "w:xz") as archive:
            archive.add(folder, filter=without_owner)
        shutil.rmtree(folder)


def write_own_code():
    Path("mine.py").write_text(MINE)
    Path("mine_sizes.py").write_text("WIDTH = 3\n")


def finish(names):
    """Notes what those runs answer, adds the sweeps, and packs everything."""
    told = {name: stored_runs.answers(name, name) for name in names}
    lines = (f" {json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in told.items())
    Path("answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name in SWEEPS:
        save_sweep(name)
    tidy()
    pack()
