"""Finds out what this machine has: its GPUs, the project's extras and the peers."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import ROOT
from benchmarks.gpu.inventory import Inventory

INVENTORY_SECONDS = 60


@dataclass(frozen=True)
class Peer:
    """Another trainer: its name, its module, and the folder that benchmarks/peers/setup gives it."""

    title: str
    module: str
    venv: str


PEERS = {
    "sf": Peer("Sample Factory", "sample_factory", "sf"),
    "puffer": Peer("PufferLib", "pufferlib", "puffer"),
    "rsl_rl": Peer("rsl_rl", "rsl_rl", "sb3"),
    "sb3": Peer("Stable-Baselines3", "stable_baselines3", "sb3"),
}


@dataclass(frozen=True)
class Machine:
    """Where the jobs run. `peers` has the interpreter of each one that is installed."""

    device: str
    cpus: int
    own: Inventory
    peers: dict[str, Inventory]

    @property
    def is_rehearsal(self) -> bool:
        """Whether the CPU stands in for the GPU."""
        return self.device == "cpu"


def inventory_of(python: Path | str) -> Inventory:
    """Asks in another process, so that this one holds no CUDA context while others are timed."""
    command = [python, "-W", "ignore", "-m", "benchmarks.gpu.inventory"]
    printed = subprocess.check_output(command, cwd=ROOT, timeout=INVENTORY_SECONDS)
    return Inventory(**json.loads(printed.splitlines()[-1]))


def find_peers(folder: Path, own: Inventory) -> dict[str, Inventory]:
    """Returns where each peer is installed: in its venv, or else here. A torch that sees a GPU goes first."""
    venvs = sorted({peer.venv for peer in PEERS.values()})
    with ThreadPoolExecutor() as pool:
        found = dict(zip(venvs, pool.map(_venv_inventory, [folder / each for each in venvs]), strict=True))
    places = {
        name: [each for each in (found[peer.venv], own) if each and peer.module in each.modules]
        for name, peer in PEERS.items()
    }
    return {name: max(each, key=lambda place: bool(place.gpus)) for name, each in places.items() if each}


def commit() -> str:
    """Returns the checkout's commit, and says if files differ from it."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--exclude=*", "--dirty= with changes"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    return "unknown (not a git checkout)"


def _venv_inventory(venv: Path) -> Inventory | None:
    if os.access(python := venv / "bin" / "python", os.X_OK):
        try:
            return inventory_of(python)
        except subprocess.SubprocessError:
            print(f"warning: {venv} is broken, so it is left out.", file=sys.stderr)
    return None
