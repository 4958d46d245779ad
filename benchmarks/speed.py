"""Times AxiomRL beside its peers: same envs, network and gradient steps, in alternating runs.

    python -m benchmarks.speed [CONTEST ...]

Run it with nothing else running. The peers are installed on first use, each in a venv of its own.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from statistics import median

import psutil
import tyro

from benchmarks.common import ROOT, axiomrl_run, read_metrics, record
from benchmarks.peers.workloads import WORKLOADS, Workload, steady_rate

PEERS = ROOT / "benchmarks" / "peers"
OUR_SECONDS = 10
MEMORY_SAMPLE_SECONDS = 2  # reading a process's memory map holds that process up


@dataclass(frozen=True)
class Contest:
    workload: str
    peers: dict[str, tuple[str, ...]]  # the fastest arguments found for each on two cores
    flags: tuple[str, ...] = ()
    weigh: bool = False  # also measure memory


BATCHED = ("--batched_sampling=True",)
CONTESTS = {
    "cartpole-central": Contest(
        "cartpole", {"sf": BATCHED}, ("--inference", "central", "--num-workers", "2")
    ),
    "cartpole-32-workers": Contest(
        "cartpole",
        {"sf": (*BATCHED, "--num_workers=32", "--train_for_env_steps=60000")},
        ("--inference", "central", "--num-workers", "32"),
        weigh=True,
    ),
}


def flags_for(work: Workload) -> list[object]:
    normalize = "--normalize" if work.normalize else "--no-normalize"
    return [
        *("--algo", "appo", "--env", work.env, "--num-envs", work.envs, "--rollout", work.rollout),
        *(
            "--minibatches",
            work.minibatches,
            "--epochs",
            work.epochs,
            "--critic",
            "shared",
            "--device",
            "cpu",
        ),
        *("--hidden", 64, 64, "--activation", "tanh", f"{normalize}-obs", f"{normalize}-returns"),
        *("--vectorize", "native" if work.vector or work.pixels else "loop"),
        *(("--rnn", "gru", "--rnn-size", work.rnn) if work.rnn else ()),
    ]


def run_weighing(command: list[str], weigh: bool, **options: object) -> tuple[str, dict[str, float]]:
    """What the command printed, and the most memory (PSS) that its processes held together."""
    with tempfile.TemporaryFile("w+") as output:
        process, most = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL, **options), 0
        exit_descriptor = os.pidfd_open(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)] if weigh else []
                most = max(most, sum(each.memory_full_info().pss for each in family))
            wait([exit_descriptor], MEMORY_SAMPLE_SECONDS)
        os.close(exit_descriptor)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return output.read(), {"memory_gb": round(most / 1e9, 3)} if weigh else {}


def time_training(flags: list[object], seconds: float, weigh: bool = False) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        command = axiomrl_run(*flags, "--run-dir", run, "--total-steps", "1e12", "--max-seconds", seconds)
        _, memory = run_weighing(command, weigh)
        lines = read_metrics(Path(run))[:-1]  # the last spans the stop
    return memory | {
        "steps_per_second": round(steady_rate([(line["seconds"], line["steps"]) for line in lines])),
        "episode_return": round(lines[-1]["episode_return"] or 0, 1),
    }


def time_first_update(flags: list[object]) -> float:
    """From the launch until the report of a run that makes just one."""
    with tempfile.TemporaryDirectory() as run:
        launched = time.time()
        subprocess.run(
            axiomrl_run(*flags, "--run-dir", run, "--total-steps", 1), check=True, capture_output=True
        )
        return round((Path(run) / "metrics.jsonl").stat().st_mtime - launched, 1)


def time_ours(contest: Contest) -> dict[str, float]:
    flags = [*flags_for(WORKLOADS[contest.workload]), *contest.flags]
    return time_training(flags, OUR_SECONDS, contest.weigh) | {
        "first_update_seconds": time_first_update(flags)
    }


def time_peer(contest: Contest, peer: str, venvs: Path) -> dict[str, float]:
    command = [
        str(venvs / peer / "bin" / "python"),
        f"peer_{peer}.py",
        contest.workload,
        *contest.peers[peer],
    ]
    # PufferLib wants CUDA if it finds nvcc.
    printed, memory = run_weighing(
        command, contest.weigh, cwd=PEERS, env=os.environ | {"PATH": "/usr/bin:/bin"}
    )
    return memory | json.loads(printed.splitlines()[-1])


def main(
    contests: tuple[str, ...] = tuple(CONTESTS), /, rounds: int = 3, venvs: Path = ROOT / ".peers"
) -> None:
    """Args:
    contests: Which to run.
    rounds: Runs of each trainer; the median counts.
    venvs: Where the peers are installed.
    """
    subprocess.run([PEERS / "setup", venvs], check=True)
    for name in contests:
        contest = CONTESTS[name]
        runs: dict[str, list[dict[str, float]]] = {trainer: [] for trainer in ("axiomrl", *contest.peers)}
        for _ in range(rounds):
            for trainer, done in runs.items():
                done.append(
                    time_ours(contest) if trainer == "axiomrl" else time_peer(contest, trainer, venvs)
                )
                print(name, trainer, done[-1], flush=True)
        rates = {trainer: median(run["steps_per_second"] for run in done) for trainer, done in runs.items()}
        ratio = round(rates.pop("axiomrl") / max(rates.values()), 2)
        record(f"speed/{name}", {"ratio": ratio, "runs": runs})


if __name__ == "__main__":
    tyro.cli(main)
