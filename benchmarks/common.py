"""What the benchmark scripts share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from axiomrl import linux
from axiomrl.storage.folder import read_lines

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
WORK = ROOT / "runs" / "benchmarks"
PEERS = ROOT / "benchmarks" / "peers"
VENVS = ROOT / ".peers"
PEER_ENVIRONMENT = os.environ | {"PATH": "/usr/bin:/bin"}  # PufferLib wants CUDA if it finds nvcc
GREEDY_EPISODES = 100


def python_path() -> str:
    """PYTHONPATH for a command that imports from the repository. It keeps what was there already."""
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def axiomrl_run(*flags: object) -> list[str]:
    return [sys.executable, "-m", "axiomrl.cli.run", *map(str, flags)]


def axiomrl_command(*words: object) -> list[str]:
    return [sys.executable, "-m", "axiomrl.cli.commands", *map(str, words)]


def peer_result(venvs: Path, peer: str, script: str, *arguments: object) -> dict[str, float]:
    """What a script of that peer prints last. Installs the peer if it is missing."""
    subprocess.run([PEERS / "setup", venvs, peer], check=True)
    command = [venvs / peer / "bin" / "python", PEERS / script, *map(str, arguments)]
    with TemporaryDirectory() as scratch:
        return json.loads(subprocess.check_output(command, cwd=scratch).splitlines()[-1])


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


def record(name: str, result: dict[str, object]) -> None:
    """Prints a result, and keeps it under results/ with the commit and the hardware that gave it."""
    text = json.dumps(provenance() | result, indent=1)
    print(text)
    file = RESULTS / f"{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text + "\n")
