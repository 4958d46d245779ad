"""Scores and learning curves on well-known envs, and on the tests' probes, from the shipped presets.

python -m benchmarks.scores.learning [TRIAL ...] [--placement='--num-workers 1']

A trial is named after its row and its algorithm, such as hopper-appo. Patterns such as 'hopper-*' work too.
"""

import signal
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import greedy_return, read_metrics
from benchmarks.scores.trials import SEEDS, Attempt, Suite, Trial

CURVE_POINTS = 50
FULL_WINDOW = 100  # episodes
POLL_SECONDS = 3


@dataclass(frozen=True)
class Row:
    env: str
    steps: int
    algos: tuple[str, ...] = ("appo",)
    seeds: tuple[int, ...] = SEEDS
    appo_seeds: tuple[int, ...] = ()  # in place of `seeds`, for that algorithm
    greedy: bool = False  # score an evaluation, and not the training return
    stop_at: float | None = None  # a training return
    flags: tuple[str, ...] = ()

    def seeds_of(self, algo: str) -> tuple[int, ...]:
        return self.appo_seeds if algo == "appo" and self.appo_seeds else self.seeds

    @property
    def is_placed(self) -> bool:
        return "--num-workers" in self.flags or "--serial" in self.flags


BOTH = ("appo", "ppo")
ONE_SEED, TEN_SEEDS = (1,), tuple(range(21, 31))
BF16, FP32 = ("--precision", "bf16"), ("--precision", "fp32")
LONG = ("--config", "mujoco-long")
PROBES = (
    "Quiz", "OffsetActions", "NestedObservation", "GridActions", "BoundedActions", "SparseMask", "HasChild",
)  # fmt: skip


def placed_cartpole(*flags: str) -> Row:
    return Row("CartPole-v1", 500_000, seeds=ONE_SEED, greedy=True, flags=flags)


def probe(name: str, *flags: str) -> Row:
    return Row(f"tests.probes:{name}", 300_000, seeds=ONE_SEED, greedy=True, flags=flags)


DEFAULTS = {
    "cartpole-greedy": Row("CartPole-v1", 500_000, ("appo", "impala", "ppo", "a2c"), greedy=True),
    "cartpole-2-workers": placed_cartpole("--num-workers", "2"),
    "cartpole-32-workers": placed_cartpole("--num-workers", "32"),
    "cartpole-serial": placed_cartpole("--serial"),
    "pendulum-default": Row("Pendulum-v1", 500_000),
    **{f"probe-{name.lower()}": probe(name) for name in PROBES},
    "probe-recall-gru": probe("Recall", "--rnn", "gru"),
    "probe-recall-lstm": probe("Recall", "--rnn", "lstm"),
    "probe-recall-none": probe("Recall"),
    **{
        f"awkward-{name.lower()}": Row(f"tests.awkward_envs:{name}", 500_000, seeds=ONE_SEED)
        for name in ("EarlyPenalty", "FarRay", "Orders")
    },
    "awkward-lottery": Row("tests.awkward_envs:Lottery", 500_000, ("dqn",), ONE_SEED),
}
WELL_KNOWN = {
    "cartpole": Row("CartPole-v1", 500_000, BOTH),
    "acrobot": Row("Acrobot-v1", 500_000, BOTH),
    "lunarlander": Row("LunarLander-v3", 1_000_000, BOTH),
    "halfcheetah": Row("HalfCheetah-v4", 1_000_000, BOTH, appo_seeds=TEN_SEEDS),
    "hopper": Row("Hopper-v4", 1_000_000, BOTH, appo_seeds=TEN_SEEDS),
    "walker": Row("Walker2d-v4", 1_000_000, BOTH, appo_seeds=TEN_SEEDS),
    "halfcheetah-10m": Row("HalfCheetah-v4", 10_000_000, greedy=True, flags=LONG),
    "ant-10m": Row("Ant-v4", 10_000_000, seeds=ONE_SEED, flags=LONG),
    "humanoid-10m": Row("Humanoid-v4", 10_000_000, seeds=ONE_SEED, flags=LONG),
    "pong": Row("PongNoFrameskip-v4", 2_000_000, seeds=ONE_SEED, flags=FP32),
}
STOPPED = {
    "minigrid": Row("MiniGrid-DoorKey-6x6-v0", 1_000_000, stop_at=0.9),
    "halfcheetah-server": Row(
        "HalfCheetah-v4", 10_000_000, seeds=ONE_SEED, stop_at=3000,
        flags=("--config", "mujoco-server", "--num-workers", "32"),
    ),
    "pong-bf16": Row("PongNoFrameskip-v4", 5_000_000, seeds=ONE_SEED, stop_at=15, flags=BF16),
    "vizdoom": Row("VizdoomBasic-v1", 500_000, seeds=ONE_SEED, stop_at=70, flags=FP32),
    "vizdoom-bf16": Row("VizdoomBasic-v1", 500_000, seeds=ONE_SEED, stop_at=70, flags=BF16),
}  # fmt: skip
REPLAYED = {
    "cartpole-replay": Row("CartPole-v1", 500_000, ("dqn",), greedy=True),
    "acrobot-replay": Row("Acrobot-v1", 500_000, ("dqn",), greedy=True),
    "pendulum": Row("Pendulum-v1", 20_000, ("sac", "td3"), greedy=True),
}
ROWS = DEFAULTS | WELL_KNOWN | STOPPED | REPLAYED


def stopping_line(row: Row, run: Path) -> dict | None:
    """The first line of the run's metrics that reaches the return at which the row stops."""
    if row.stop_at is None:
        return None
    lines = (line for line in read_metrics(run) if line["episodes"] >= FULL_WINDOW)
    scored = (line for line in lines if line["episode_return"] is not None)
    return next((line for line in scored if line["episode_return"] >= row.stop_at), None)


def train(row: Row, algo: str, attempt: Attempt) -> Path:
    attempt = replace(attempt, placement="") if row.is_placed else attempt
    command = attempt.command(*row.flags, "--env", row.env, "--algo", algo, "--total-steps", row.steps)
    with subprocess.Popen(command) as process:
        while not stopping_line(row, attempt.folder()):
            try:
                if process.wait(POLL_SECONDS):
                    raise subprocess.CalledProcessError(process.returncode, command)
                break
            except subprocess.TimeoutExpired:
                continue
        process.send_signal(signal.SIGINT)  # nothing, if it has ended
    return attempt.folder()


def measure(row: Row, algo: str, attempt: Attempt) -> dict[str, Any]:
    run = train(row, algo, attempt)
    lines = [line for line in read_metrics(run) if line["episode_return"] is not None]
    last = stopping_line(row, run) or lines[-1]
    lines = lines[: lines.index(last) + 1]
    sampled = lines[:: -max(1, len(lines) // CURVE_POINTS)][::-1]
    return {
        "score": round(greedy_return(run) if row.greedy else last["episode_return"], 3),
        "steps": last["steps"],
        "curve": [[line["steps"], round(line["episode_return"], 3)] for line in sampled],
    }


SUITE = Suite(
    "learning",
    {
        f"{name}-{algo}": Trial(partial(measure, row, algo), row.seeds_of(algo))
        for name, row in ROWS.items()
        for algo in row.algos
    },
)

if __name__ == "__main__":
    SUITE.main()
