"""Times AxiomRL and its peers on a workload, by the same rule."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.gpu.inventory import Inventory
from benchmarks.gpu.jobs import Result, Shell
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.training import RUN, arm_settings, train
from benchmarks.gpu.workloads import RNN_SIZE, WORKLOADS, Marks, Workload, is_timed
from benchmarks.peers.workloads import steady_rate

SB3_WARM_UP_SECONDS = 2
# As in Haarnoja et al. 2018, and in full, since benchmarks/peers/replay_sb3.py is given the same.
SAC = {
    "batch_size": 256,
    "replay_ratio": 1,
    "replay_size": 1_000_000,
    "learning_starts": 256,
    "n_step": 1,
    "prioritized": False,
    "target_rate": 0.005,
    "exploration_share": 0.2,
    "gamma": 0.99,
    "lr": 3e-4,
    "lr_schedule": "constant",
}
# Unnormalised returns would drown the actor in a shared trunk.
CARTPOLE = {"lr": 2e-3, "value_weight": 0.002, "gae_lambda": 0.95}
ROBOT = {"critic": "separate", "lr": 5e-4, "gae_lambda": 0.95, "entropy_weight": 0, "std_speed": 1}


@dataclass(frozen=True)
class Timer:
    """Times trainers for `seconds` after their warm-up, on `shrink` times fewer envs than a workload has."""

    machine: Machine
    shrink: int
    seconds: float

    def ours(self, name: str, arm: str, shell: Shell) -> Result:
        """Times AxiomRL, placed as it would be by default."""
        work = WORKLOADS[name].shrunk(self.shrink)
        if missing := self.machine.own.lacks(work.needs):
            return Result("not installed", missing)
        reports: list[dict] = []

        def marks() -> Marks:
            return [(report["seconds"], report["steps"]) for report in reports]

        def has_enough() -> bool:
            reports[:] = common.read_metrics(shell.folder / RUN)
            return is_timed(marks(), self.seconds)

        train(
            shell,
            self.machine,
            settings_for(work, self.machine.device) | arm_settings(arm, self.machine),
            has_enough,
        )
        note = f"{reports[-1]['steps']:,} steps"
        return Result("passed", note, steady_rate(marks()), reports[-1]["episode_return"])

    def peer(self, name: str, peer: str, shell: Shell) -> Result:
        """Times a peer, in the interpreter that has it."""
        work, place = WORKLOADS[name].shrunk(self.shrink), self.machine.peers.get(peer)
        if not place:
            return Result("not installed")
        if not place.gpus and not self.machine.is_rehearsal:  # SB3 would quietly take the CPU
            return Result("not run", "its torch sees no GPU")
        if missing := self.machine.own.lacks(work.needs) or place.lacks(_own_needs(work)):
            return Result("not installed", missing)
        paths = [common.ROOT]
        if work.kind == "atari" and place != self.machine.own:
            if not _same_python(place, self.machine.own):
                return Result("not run", f"its Python is {place.python}, so it cannot borrow ale-py")
            paths.append(_lend_ale(self.machine.own, shell.folder / "lent"))
        if peer == "sb3":
            settings = settings_for(work, self.machine.device) | {
                "max_seconds": SB3_WARM_UP_SECONDS + self.seconds
            }
            arguments = [common.PEERS / "replay_sb3.py", json.dumps(settings), 1, 0]
        else:
            request = {"workload": name, "shrink": self.shrink, "seconds": self.seconds}
            request |= {"device": self.machine.device, "workers": work.peer_workers(self.machine.cpus)}
            arguments = ["-m", f"benchmarks.gpu.peers.time_{peer}", json.dumps(request)]
        environment = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        if self.machine.is_rehearsal:  # threads that spin on a few shared cores would drag it out
            environment["OMP_WAIT_POLICY"] = "PASSIVE"
        answer = shell.ask([place.executable, *arguments], environment)
        return Result("passed", answer.get("note", ""), answer["steps_per_second"])


def settings_for(work: Workload, device: str) -> dict[str, Any]:
    """Returns those with which AxiomRL does that work."""
    settings = {
        "algo": work.algo,
        "env": work.env,
        "num_envs": work.envs,
        "rollout": work.rollout,
        "hidden": work.hidden,
        "activation": work.activation,
        "normalize_obs": work.normalize,
        "vectorize": "loop" if work.kind == "loop" else "native",
        "total_steps": 10**12,
        "seed": 0,
    }
    if work.algo == "sac":
        return settings | SAC
    settings |= {"minibatches": work.minibatches, "epochs": work.epochs, "optimizer": "adam"}
    settings |= {"critic": "shared", "normalize_returns": work.normalize}
    if work.rnn:
        settings |= {"rnn": work.rnn, "rnn_size": RNN_SIZE}
    if work.kind == "device":
        settings |= ROBOT | {"env_kwargs": {"device": device}}
    return settings | CARTPOLE if work.env == "CartPole-v1" else settings


def _own_needs(work: Workload) -> tuple[str, ...]:
    return () if work.kind == "atari" else work.needs


def _same_python(one: Inventory, other: Inventory) -> bool:
    return one.python.split(".")[:2] == other.python.split(".")[:2]


def _lend_ale(own: Inventory, folder: Path) -> Path:
    """Returns a folder with our ale-py alone. The peers' own is too old to have the fast vector env."""
    (package := folder / "ale_py").mkdir(parents=True)
    (package / "__init__.py").touch()  # the real one would need our Gymnasium too
    for source in Path(own.modules["ale_py"]).parent.iterdir():
        if source.name not in ("__init__.py", "__pycache__"):
            (package / source.name).symlink_to(source)
    (folder / "ale_py.libs").symlink_to(Path(own.modules["ale_py"]).parent.with_name("ale_py.libs"))
    return folder
