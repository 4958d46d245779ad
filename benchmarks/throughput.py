"""Steps a second beside the peers: same envs, network and gradient steps, in alternating runs."""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from axiomrl.cli.flags import as_flags
from benchmarks.common import PEER_ENVIRONMENT, PEERS, axiomrl_run, read_metrics, record
from benchmarks.env_limit import env_only_rate
from benchmarks.peers.workloads import WORKLOADS, Workload, steady_rate

OUR_SECONDS = 9
MEMORY_SAMPLE_SECONDS = 2  # reading a process's memory map holds that process up


@dataclass(frozen=True)
class Contest:
    workload: str
    peers: dict[str, tuple[str, ...]]  # the fastest arguments found for each on two cores
    flags: tuple[str, ...] = ()
    weigh: bool = False  # also measure memory, and the time to the first update
    bf16: bool = False  # time ours in bf16 beside float32, in place of the peers


BATCHED = ("--batched_sampling=True",)
SERIAL = (*BATCHED, "--serial_mode=True", "--async_rl=False", "--num_workers=1", "--worker_num_splits=1")
CONTESTS = {
    "cartpole": Contest("cartpole", {"sf": BATCHED, "sb3": ("2",), "puffer": ("0", "2")}),
    "cheetah": Contest("cheetah", {"sf": SERIAL, "sb3": ("2",), "puffer": ("0", "1")}),
    "pong": Contest("pong", {"sf": BATCHED, "sb3": ("2",), "puffer": ("0", "2")}),
    "pong-bf16": Contest("pong", {}, bf16=True),
    "vector": Contest("vector", {"sf": SERIAL, "puffer": ("0", "2")}),
    "recurrent": Contest("recurrent", {"sf": BATCHED}),
    "lstm": Contest("lstm", {"sf": BATCHED}),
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
        "vectorize": "native" if work.vector or work.pixels else "loop",
    }
    if work.rnn:
        settings |= {"rnn": work.core, "rnn_size": work.rnn}
    if work.env == "CartPole-v1":  # unnormalised returns would drown the actor in a shared trunk
        settings |= {"lr": 2e-3, "value_weight": 0.002, "gae_lambda": 0.95}
    return [*as_flags(settings)]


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


def fill_compile_cache(work: Workload, *flags: object) -> None:
    """A timed run is shorter than the compiler takes, so it is given what an earlier `--compile` leaves."""
    if work.rnn:  # which is not compiled by default
        return
    with tempfile.TemporaryDirectory() as run:
        command = axiomrl_run(*flags_for(work), *flags, "--compile", "--run-dir", run, "--total-steps", 1)
        subprocess.run(command, check=True, capture_output=True)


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
    start = {"first_update_seconds": time_first_update(flags)} if contest.weigh else {}
    return time_training(flags, OUR_SECONDS, contest.weigh) | start


def time_peer(contest: Contest, peer: str, venvs: Path) -> dict[str, float]:
    command = [str(venvs / peer / "bin" / "python"), str(PEERS / f"peer_{peer}.py"), contest.workload]
    with tempfile.TemporaryDirectory() as scratch:  # the peers leave files where they run
        options = {"cwd": scratch, "env": PEER_ENVIRONMENT}
        printed, memory = run_weighing([*command, *contest.peers[peer]], contest.weigh, **options)
    return memory | json.loads(printed.splitlines()[-1])


def hold(name: str, venvs: Path, rounds: int) -> None:
    contest = CONTESTS[name]
    timers = {"axiomrl": partial(time_ours, contest)}
    timers |= {peer: partial(time_peer, contest, peer, venvs) for peer in contest.peers}
    fill_compile_cache(WORKLOADS[contest.workload], *contest.flags)
    if contest.bf16:
        timers["axiomrl in bf16"] = partial(time_ours, replace(contest, flags=("--precision", "bf16")))
    elif not contest.flags:
        timers["envs only"] = lambda: {"steps_per_second": env_only_rate(WORKLOADS[contest.workload])}
    runs: dict[str, list[dict[str, float]]] = {trainer: [] for trainer in timers}
    for _ in range(rounds):
        for trainer, timer in timers.items():
            runs[trainer].append(timer())
            print(name, trainer, runs[trainer][-1], flush=True)
    rates = {trainer: median(run["steps_per_second"] for run in done) for trainer, done in runs.items()}
    ours, rivals = ("axiomrl in bf16", ["axiomrl"]) if contest.bf16 else ("axiomrl", [*contest.peers])
    ratio = rates[ours] / max(rates[rival] for rival in rivals)
    record(f"speed/{name}", {"ratio": round(ratio, 2), "runs": runs})
