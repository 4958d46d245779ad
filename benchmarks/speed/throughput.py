"""APPO's steps a second beside the peers, with the same envs, network and gradient steps."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import peer_command
from benchmarks.speed.env_limit import env_only_rate
from benchmarks.speed.timing import SECONDS, Timer, hold_contest, time_ours, time_peer
from benchmarks.speed.workloads import WORKLOADS, settings_for
from benchmarks.workload import Request


@dataclass(frozen=True)
class Contest:
    workload: str
    peers: dict[str, dict[str, Any]]  # the fastest placement found for each on two cores, as in a Request
    settings: dict[str, Any] = field(default_factory=dict)  # AxiomRL's, beyond the workload's
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)  # AxiomRL again, with other settings
    seconds: float = SECONDS
    weigh: bool = False  # also measure memory


SF_SERIAL = {"single_envs": True}
SF_WORKERS = {"single_envs": True, "workers": 2}
TWO_THREADS = {"torch_threads": 2, "env_threads": 2}
CONTESTS = {
    "cartpole": Contest("cartpole", {"sf": SF_WORKERS, "sb3": TWO_THREADS, "puffer": TWO_THREADS}),
    "cheetah": Contest("cheetah", {"sf": SF_SERIAL, "sb3": TWO_THREADS, "puffer": {}}),
    "pong": Contest(
        "pong",
        {"sf": {"workers": 2}, "sb3": TWO_THREADS, "puffer": TWO_THREADS},
        variants={"bf16": {"precision": "bf16"}},
        seconds=13,  # its envs take seconds to start
    ),
    "vector": Contest("vector", {"sf": {}, "sb3": TWO_THREADS, "puffer": TWO_THREADS}),
    "recurrent": Contest("recurrent", {"sf": SF_WORKERS}, variants={"mingru": {"rnn": "mingru"}}),
    "lstm": Contest("lstm", {"sf": SF_WORKERS, "puffer": TWO_THREADS}),
    "cartpole-32-workers": Contest(
        "cartpole",
        {"sf": SF_WORKERS | {"workers": 32, "seconds": 15}},
        settings={"num_workers": 32},
        variants={"central": {"inference": "central"}},
        weigh=True,
    ),
}


def measure(name: str, venvs: Path, rounds: int) -> None:
    contest = CONTESTS[name]
    work = WORKLOADS[contest.workload]
    timers: dict[str, Timer] = {
        label: partial(time_ours, settings_for(work) | contest.settings | own, contest.seconds, contest.weigh)
        for label, own in ({"axiomrl": {}} | contest.variants).items()
    }
    for peer, placement in contest.peers.items():
        request = Request(work, **{"seconds": contest.seconds} | placement)
        command = peer_command(venvs, peer, f"time_{peer}", request.as_argument())
        timers[peer] = partial(time_peer, command, contest.weigh)
    if not contest.settings:
        timers["envs only"] = lambda: {"steps_per_second": env_only_rate(work)}
    hold_contest(name, timers, [*contest.peers], rounds)
