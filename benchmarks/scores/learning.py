"""Trains each row of the learning table from the shipped presets, and records its score and curve.

    python -m benchmarks.scores.learning [ROW ...] [--placement='--num-workers 1']

Runs that are already recorded in results/learning are skipped, and one that was cut off resumes. Delete a
record, and its run folder, to measure it again. `python -m benchmarks.report` then rewrites the docs.
"""

import json
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import tyro

from benchmarks.common import RESULTS, WORK, axiomrl_run, greedy_return, provenance, read_metrics

CURVE_POINTS = 50
FULL_WINDOW = 100  # episodes


@dataclass(frozen=True)
class Row:
    env: str
    steps: int
    target: float
    tie: float = 0  # a score this far below the target counts as a tie
    algos: tuple[str, ...] = ("appo", "ppo")
    seeds: tuple[int, ...] = (1, 2, 3)  # presets are tuned on seeds from 100 up
    appo_seeds: tuple[int, ...] = ()  # in place of `seeds`, for that algorithm
    within: bool = False  # stop on reaching the target
    greedy: bool = False
    preset: str = ""  # in place of the family's
    flags: tuple[str, ...] = ()
    ceiling: bool = False  # the score must stay under the target

    def seeds_of(self, algo: str) -> tuple[int, ...]:
        return self.appo_seeds if algo == "appo" and self.appo_seeds else self.seeds

    @property
    def settings(self) -> tuple[str, ...]:
        return ("--config", self.preset, *self.flags) if self.preset else self.flags

    @property
    def is_placed(self) -> bool:
        return "--num-workers" in self.flags or "--serial" in self.flags


APPO = ("appo",)
TEN_SEEDS = tuple(range(11, 21))
BF16, FP32 = ("--precision", "bf16"), ("--precision", "fp32")
QUIZZES = (
    "Quiz",
    "OffsetActions",
    "NestedObservation",
    "GridActions",
    "BoundedActions",
    "SparseMask",
    "HasChild",
)


def cartpole_greedy(*flags: str, algos: tuple[str, ...] = APPO) -> Row:
    return Row(
        "CartPole-v1", 500_000, 475, algos=algos, seeds=(1,) if flags else (1, 2, 3), greedy=True, flags=flags
    )


def probe(name: str, *flags: str) -> Row:
    return Row(f"tests.probes:{name}", 300_000, 0.9, algos=APPO, seeds=(1,), greedy=True, flags=flags)


DEFAULTS = {
    "cartpole-greedy": cartpole_greedy(algos=("appo", "impala", "ppo", "a2c")),
    "cartpole-2-workers": cartpole_greedy("--num-workers", "2"),
    "cartpole-32-workers": cartpole_greedy("--num-workers", "32"),
    "cartpole-serial": cartpole_greedy("--serial"),
    **{f"probe-{name.lower()}": probe(name) for name in QUIZZES},
    "probe-recall-gru": probe("Recall", "--rnn", "gru"),
    "probe-recall-lstm": probe("Recall", "--rnn", "lstm"),
    "probe-recall-none": replace(probe("Recall"), target=0.5, ceiling=True),
    **{
        f"awkward-{name.lower()}": Row(f"tests.awkward_envs:{name}", 500_000, 9.5, algos=APPO, seeds=(1,))
        for name in ("EarlyPenalty", "FarRay", "Orders")
    },
    "pendulum-default": Row("Pendulum-v1", 500_000, -180, algos=APPO),
    "awkward-lottery": Row("tests.awkward_envs:Lottery", 500_000, 17, algos=("dqn",), seeds=(1,)),
}
PUBLISHED = {
    "cartpole": Row("CartPole-v1", 500_000, 490, 6),
    "acrobot": Row("Acrobot-v1", 500_000, -86.4, 1.3),
    "lunarlander": Row("LunarLander-v3", 1_000_000, 242, 32),
    "halfcheetah": Row("HalfCheetah-v4", 1_000_000, 1443, 46, appo_seeds=TEN_SEEDS),
    "hopper": Row("Hopper-v4", 1_000_000, 2383, 272, appo_seeds=TEN_SEEDS),
    "walker": Row("Walker2d-v4", 1_000_000, 2288, 572, appo_seeds=TEN_SEEDS),
    "halfcheetah-10m": Row("HalfCheetah-v4", 10_000_000, 6263, algos=APPO, greedy=True, preset="mujoco-long"),
    "ant-10m": Row("Ant-v4", 10_000_000, 5876, algos=APPO, seeds=(1,), preset="mujoco-long"),
    "humanoid-10m": Row("Humanoid-v4", 10_000_000, 5439, algos=APPO, seeds=(1,), preset="mujoco-long"),
    "pong": Row("PongNoFrameskip-v4", 2_000_000, 19, algos=APPO, seeds=(1,), flags=FP32),
    "halfcheetah-server": Row(
        "HalfCheetah-v4", 10_000_000, 3000, algos=APPO, seeds=(1,), within=True,
        preset="mujoco-server", flags=("--num-workers", "32"),
    ),
    "pong-bf16": Row("PongNoFrameskip-v4", 5_000_000, 15, algos=APPO, seeds=(1,), within=True, flags=BF16),
    "vizdoom": Row("VizdoomBasic-v1", 500_000, 70, algos=APPO, seeds=(1,), within=True, flags=FP32),
    "vizdoom-bf16": Row("VizdoomBasic-v1", 500_000, 70, algos=APPO, seeds=(1,), within=True, flags=BF16),
    "minigrid": Row("MiniGrid-DoorKey-6x6-v0", 1_000_000, 0.9, algos=APPO, within=True),
}  # fmt: skip
REPLAYED = {
    "cartpole-replay": Row("CartPole-v1", 500_000, 488, algos=("dqn",), greedy=True),
    "acrobot-replay": Row("Acrobot-v1", 500_000, -91, algos=("dqn",), greedy=True),
    "pendulum": Row("Pendulum-v1", 20_000, -170, algos=("sac", "td3"), greedy=True),
}
ROWS = DEFAULTS | PUBLISHED | REPLAYED


def result_file(name: str, algo: str, seed: int) -> Path:
    return RESULTS / "learning" / f"{name}-{algo}-{seed}.json"


def first_at_target(row: Row, run: Path) -> dict | None:
    lines = (line for line in read_metrics(run) if line["episodes"] >= FULL_WINDOW)
    scored = (line for line in lines if line["episode_return"] is not None)
    return next((line for line in scored if line["episode_return"] >= row.target), None)


def train(row: Row, run: Path, flags: list[str]) -> None:
    process = subprocess.Popen(
        axiomrl_run(*row.settings, "--env", row.env, "--total-steps", row.steps, "--run-dir", run, *flags)
    )
    while True:
        try:
            code = process.wait(timeout=3)
            break
        except subprocess.TimeoutExpired:
            if row.within and first_at_target(row, run):
                process.send_signal(signal.SIGINT)
                process.wait()
                return
    if code:
        sys.exit(f"{run} ended with exit code {code}")


def measure(row: Row, run: Path) -> dict:
    lines = [line for line in read_metrics(run) if line["episode_return"] is not None]
    last = (row.within and first_at_target(row, run)) or lines[-1]
    lines = lines[: lines.index(last) + 1]
    sampled = lines[:: -max(1, len(lines) // CURVE_POINTS)][::-1]
    return {
        "score": round(greedy_return(run) if row.greedy else last["episode_return"], 3),
        "steps": last["steps"],
        "curve": [[line["steps"], round(line["episode_return"], 3)] for line in sampled],
    }


def main(
    rows: tuple[str, ...] = tuple(ROWS),
    /,
    seeds: tuple[int, ...] = (),
    placement: str = "",
    work: Path = WORK / "learning",
) -> None:
    """Args:
    rows: Which rows to run.
    seeds: Only these of their seeds.
    placement: Flags that say where to run, for rows that do not say so themselves.
    work: Where the run folders go.
    """
    for name in rows:
        row = ROWS[name]
        for algo in row.algos:
            for seed in row.seeds_of(algo):
                file = result_file(name, algo, seed)
                if seed in (seeds or (seed,)) and not file.exists():
                    run = work / file.stem
                    where = [] if row.is_placed else shlex.split(placement)
                    train(row, run, ["--algo", algo, "--seed", str(seed), *where])
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(provenance() | measure(row, run)) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
