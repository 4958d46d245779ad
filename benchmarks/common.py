"""What the benchmark scripts share."""

import json
import os
import subprocess
import sys
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from axiomrl import linux
from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.merging import for_new_run
from axiomrl.storage.folder import read_lines

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
WORK = ROOT / "runs" / "benchmarks"
VENVS = ROOT / ".peers"
GREEDY_EPISODES = 100


def python_path() -> str:
    """PYTHONPATH for a command that imports from the repository. It keeps what was there already."""
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def importing_environment() -> dict[str, str]:
    return os.environ | {"PYTHONPATH": python_path()}


def chosen(patterns: Collection[str], names: Collection[str]) -> list[str]:
    """The names that match the shell-style patterns. Exits if a pattern matches none."""
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            sys.exit(f"error: nothing is called {pattern}. Choose from: {', '.join(names)}.")
    return list(dict.fromkeys(name for pattern in patterns for name in names if fnmatch(name, pattern)))


def axiomrl_run(*flags: object) -> list[str]:
    return [sys.executable, "-m", "axiomrl.cli.run", *map(str, flags)]


def axiomrl_command(*words: object) -> list[str]:
    return [sys.executable, "-m", "axiomrl.cli.commands", *map(str, words)]


def peer_command(venvs: Path, peer: str, script: str, *arguments: object) -> list[str]:
    """The command that runs a script of benchmarks/peers in that peer's venv. Installs a missing peer."""
    subprocess.run([ROOT / "benchmarks/peers/setup", venvs, peer], check=True)
    python = venvs.absolute() / peer / "bin" / "python"
    return [str(python), "-m", f"benchmarks.peers.{script}", *map(str, arguments)]


def peer_result(command: list[str]) -> dict[str, Any]:
    """What a peer's script prints last."""
    with TemporaryDirectory() as scratch:  # the peers leave files where they run
        printed = subprocess.check_output(command, cwd=scratch, env=importing_environment())
    return json.loads(printed.splitlines()[-1])


def with_presets(**settings: Any) -> str:
    """Every setting of such a run, as the JSON that a peer's script takes."""
    return for_new_run(Config(**settings), {}).model_dump_json()


def read_summary(run: Path) -> dict:
    return json.loads((run / "summary.json").read_text())


def read_metrics(run: Path) -> list[dict]:
    """Also of a run that is still writing."""
    return read_lines(run / "metrics.jsonl")


def evaluation(run: Path, episodes: int, *flags: str) -> dict[str, float]:
    return json.loads(
        subprocess.check_output(axiomrl_command("eval", run, "--json", *flags, "--episodes", episodes))
    )


def greedy_return(run: Path) -> float:
    return evaluation(run, GREEDY_EPISODES)["mean_return"]


def hardware() -> str:
    return f"{linux.granted_cpus()} CPUs of {linux.processor_name()}"


def provenance() -> dict[str, str]:
    """What every result is kept with. None may be kept from the tests' simulated CUDA device."""
    from axiomrl.device.cuda import is_simulated  # here, since it loads torch

    if is_simulated():
        sys.exit("error: the CUDA device is simulated, so these timings mean nothing and are not recorded")
    head = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True, check=False
    )
    return {"commit": head.stdout.strip(), "hardware": hardware()}


def read_result(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def record(name: str, result: dict[str, object]) -> None:
    """Prints a result, and keeps it under results/ with the commit and the hardware that gave it."""
    text = json.dumps(provenance() | result, indent=1)
    print(text)
    file = RESULTS / f"{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text + "\n")
