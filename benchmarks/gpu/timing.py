"""Times AxiomRL and its peers on a workload, by the same rule."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks import common
from benchmarks.gpu.inventory import Inventory
from benchmarks.gpu.jobs import Result, Shell
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.training import RUN, arm_settings, train
from benchmarks.gpu.workloads import WORKLOADS, GpuWorkload
from benchmarks.workload import Marks, Request, is_timed, steady_rate

SB3_WARM_UP_SECONDS = 2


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

        settings = work.settings(self.machine.device) | {"seed": 0} | arm_settings(arm, self.machine)
        train(shell, self.machine, settings, has_enough)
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
            limit = {"seed": 0, "max_seconds": SB3_WARM_UP_SECONDS + self.seconds}
            settings = work.settings(self.machine.device) | limit
            arguments = ["benchmarks.peers.replay_sb3", json.dumps(settings), 1, 0]
        else:
            request = Request(work, self.seconds, self.machine.device, work.peer_workers(self.machine.cpus))
            arguments = [f"benchmarks.peers.time_{peer}", request.as_argument()]
        environment = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        if self.machine.is_rehearsal:  # threads that spin on a few shared cores would drag it out
            environment["OMP_WAIT_POLICY"] = "PASSIVE"
        answer = shell.ask([place.executable, "-m", *arguments], environment)
        return Result("passed", answer.get("note", ""), answer["steps_per_second"])


def _own_needs(work: GpuWorkload) -> tuple[str, ...]:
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
