"""Steps a second beside the peers: same envs, network and gradient steps, in alternating runs."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from axiomrl.cli.flags import as_flags
from benchmarks.common import PEER_ENVIRONMENT, PEERS, axiomrl_run, read_metrics, record
from benchmarks.peers.workloads import WORKLOADS, Workload, steady_rate
from benchmarks.speed.env_limit import env_only_rate

OUR_SECONDS, PONG_SECONDS = 7, 13  # Pong's envs take seconds to start
OUTCLASSED = 0.6  # of the fastest rival's speed
MEMORY_SAMPLE_SECONDS = 2  # reading a process's memory map holds that process up


Timer = Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Contest:
    workload: str
    peers: dict[str, tuple[str, ...]]  # the fastest arguments found for each on two cores
    settings: dict[str, Any] = field(default_factory=dict)  # of ours, beyond the workload's
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)  # ours again, with other settings
    weigh: bool = False  # also measure memory


BATCHED = ("--batched_sampling=True",)
SERIAL = (*BATCHED, "--serial_mode=True", "--async_rl=False", "--num_workers=1", "--worker_num_splits=1")
CONTESTS = {
    "cartpole": Contest("cartpole", {"sf": BATCHED, "sb3": ("2",), "puffer": ("0", "2")}),
    "cheetah": Contest("cheetah", {"sf": SERIAL, "sb3": ("2",), "puffer": ("0", "1")}),
    "pong": Contest(
        "pong", {"sf": BATCHED, "sb3": ("2",), "puffer": ("0", "2")}, variants={"bf16": {"precision": "bf16"}}
    ),
    "vector": Contest("vector", {"sf": SERIAL, "sb3": ("2",), "puffer": ("0", "2")}),
    "recurrent": Contest("recurrent", {"sf": BATCHED}, variants={"mingru": {"rnn": "mingru"}}),
    "lstm": Contest("lstm", {"sf": BATCHED, "puffer": ("0", "2")}),
    "cartpole-32-workers": Contest(
        "cartpole",
        {"sf": (*BATCHED, "--num_workers=32", "--train_for_env_steps=50000")},
        {"num_workers": 32},
        {"central": {"inference": "central"}},
        weigh=True,
    ),
}


def flags_for(work: Workload) -> list[object]:
    return [*as_flags(settings_for(work))]


def settings_for(work: Workload) -> dict[str, Any]:
    settings = {
        "algo": "appo",
        "env": work.env,
        "num_envs": work.envs,
        "rollout": work.rollout,
        "minibatches": work.minibatches,
        "epochs": work.epochs,
        "hidden": (64, 64),
        "activation": "tanh",
        "critic": "shared",
        "device": "cpu",
        "optimizer": "adam",
        "precision": "fp32",
        "normalize_obs": work.normalize,
        "normalize_returns": work.normalize,
        "vectorize": "native" if work.vector else "loop",
    }
    if work.rnn:
        settings |= {"rnn": work.core, "rnn_size": work.rnn}
    if work.env == "CartPole-v1":  # unnormalised returns would drown the actor in a shared trunk
        settings |= {"lr": 2e-3, "value_weight": 0.002, "gae_lambda": 0.95}
    return settings


def run_weighing(command: list[str], weigh: bool, **options: object) -> tuple[str, dict[str, float]]:
    """What the command printed, and the most memory (PSS) that its processes held together."""
    with tempfile.TemporaryFile("w+") as output:
        process, most = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL, **options), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)] if weigh else []
                most = max(most, sum(each.memory_full_info().pss for each in family))
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=MEMORY_SAMPLE_SECONDS)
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


def time_first_update(settings: dict[str, Any], from_python: bool) -> float:
    """From the launch until the report of a run that makes just one."""
    with tempfile.TemporaryDirectory() as run:
        settings = settings | {"run_dir": run, "total_steps": 1}
        script = [sys.executable, "-c", f"import axiomrl; axiomrl.train(**{settings!r})"]
        command = script if from_python else axiomrl_run(*as_flags(settings))
        launched = time.time()
        subprocess.run(command, check=True, capture_output=True)
        return round((Path(run) / "metrics.jsonl").stat().st_mtime - launched, 1)


def time_ours(settings: dict[str, Any], weigh: bool = False) -> dict[str, float]:
    seconds = PONG_SECONDS if settings.get("env") == WORKLOADS["pong"].env else OUR_SECONDS
    return time_training([*as_flags(settings)], seconds, weigh)


def time_start(_: Path, rounds: int) -> None:
    """The seconds until the first update of 32 workers, from the command line and from Python in turn."""
    settings = settings_for(WORKLOADS["cartpole"]) | {"num_workers": 32}
    times = [
        [time_first_update(settings, from_python) for from_python in (False, True)] for _ in range(rounds)
    ]
    record("speed/start", dict(zip(("axiomrl-run", "train"), zip(*times, strict=True), strict=True)))


def time_peer(contest: Contest, peer: str, venvs: Path) -> dict[str, float]:
    command = [str(venvs / peer / "bin" / "python"), str(PEERS / f"peer_{peer}.py"), contest.workload]
    with tempfile.TemporaryDirectory() as scratch:  # the peers leave files where they run
        options = {"cwd": scratch, "env": PEER_ENVIRONMENT}
        printed, memory = run_weighing([*command, *contest.peers[peer]], contest.weigh, **options)
    return memory | json.loads(printed.splitlines()[-1])


def alternate(name: str, timers: dict[str, Timer], rivals: list[str], rounds: int) -> None:
    """Calls the timers in turn. Records their runs, and the ratio of the first one to the fastest rival.

    A rival that the first round shows to be far behind another takes no part in the later rounds.
    """
    runs: dict[str, list[dict[str, float]]] = {trainer: [] for trainer in timers}
    for _ in range(rounds):
        for trainer, timer in timers.items():
            runs[trainer].append(timer())
            print(name, trainer, runs[trainer][-1], flush=True)
        first = {rival: runs[rival][0]["steps_per_second"] for rival in rivals}
        behind = {rival for rival in rivals if first[rival] < OUTCLASSED * max(first.values())}
        timers = {trainer: timer for trainer, timer in timers.items() if trainer not in behind}
    rates = {trainer: median(run["steps_per_second"] for run in done) for trainer, done in runs.items()}
    ratio = next(iter(rates.values())) / max(rates[rival] for rival in rivals)
    record(f"speed/{name}", {"ratio": round(ratio, 2), "rivals": rivals, "runs": runs})


def hold(name: str, venvs: Path, rounds: int) -> None:
    contest = CONTESTS[name]
    work = WORKLOADS[contest.workload]
    settings = settings_for(work) | contest.settings
    timers: dict[str, Timer] = {
        label: partial(time_ours, settings | own, contest.weigh)
        for label, own in ({"axiomrl": {}} | contest.variants).items()
    }
    timers |= {peer: partial(time_peer, contest, peer, venvs) for peer in contest.peers}
    if not contest.settings:
        timers["envs only"] = lambda: {"steps_per_second": env_only_rate(work)}
    alternate(name, timers, [*contest.peers], rounds)


def hold_headline(venvs: Path, rounds: int) -> None:
    """The README's command for a server, beside the same run with the automatic number of workers."""
    usual = {"algo": "appo", "device": "cpu"}
    timers: dict[str, Timer] = {
        "32 workers": partial(time_ours, usual | {"num_workers": 32}),
        "automatic": partial(time_ours, usual),
    }
    alternate("headline", timers, ["automatic"], rounds)
