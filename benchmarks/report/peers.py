"""The tables and the chart of speed beside other trainers."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Self

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

from benchmarks.common import ROOT, read_result
from benchmarks.report.tables import Ratio, by_seed, number, table, two_digits
from benchmarks.speed.time_to_score import RACES
from benchmarks.speed.workloads import WORKLOADS

CHART = ROOT / "docs" / "speed.png"
NAMES = {
    "axiomrl": "AxiomRL",
    "sf": "Sample Factory",
    "sb3": "SB3",
    "puffer": "PufferLib",
    "sbx": "SBX",
    "rsl_rl": "rsl_rl",
    "rltools": "RLtools",
    "rejax": "rejax",
}
ON_POLICY_TRAINERS = ("axiomrl", "sf", "sb3", "puffer")
REPLAYED = {"dqn": "DQN on CartPole", "sac": "SAC on HalfCheetah", "sac-wide": "SAC with wider layers"}
COMPILED = {"rltools": "SAC on Pendulum", "rejax": "vectorised CartPole with a separate critic"}
IN_THE_README = {
    "cartpole": "CartPole",
    "vector": "vectorised CartPole",
    "cheetah": "HalfCheetah",
    "pong": "Pong",
    "lstm": "CartPole with an LSTM",
    "recurrent": "CartPole with a GRU",
    **REPLAYED,
    "joints": "a batched simulator",
    **COMPILED,
}


@dataclass(frozen=True)
class Rounds:
    """The recorded rounds of one workload."""

    rates: dict[str, list[float]]  # steps a second, by trainer and round
    peers: list[str]

    @classmethod
    def read(cls, name: str) -> Self:
        if name == "joints":
            return cls(read_result("joints/speed")["runs"], ["rsl_rl"])
        result = read_result(f"speed/{name}")
        rates = {trainer: [run["steps_per_second"] for run in own] for trainer, own in result["runs"].items()}
        return cls(rates, result["rivals"])

    def rate(self, trainer: str) -> float:
        return median(self.rates[trainer])

    def shown(self, trainer: str) -> str:
        return f"{self.rate(trainer):,.0f}" if trainer in self.rates else "not timed"

    def ratio(self, trainer: str = "axiomrl", other: str = "") -> Ratio:
        """By default, AxiomRL over the fastest peer."""
        return Ratio(self.rates[trainer], self.rates[other or max(self.peers, key=self.rate)])


def readme_table() -> str:
    """A row for each set of peers, with the workloads on which just those were timed."""
    ratios = defaultdict(list)
    for name, title in IN_THE_README.items():
        rounds = Rounds.read(name)
        ratios[", ".join(NAMES[peer] for peer in rounds.peers)].append(f"{title}: **{rounds.ratio()}**")
    rows = [[peers, "; ".join(own)] for peers, own in ratios.items()]
    return table(
        ["trainers timed beside AxiomRL", "AxiomRL's speed, as a multiple of the fastest one's"], rows
    )


def speeds_table(titles: dict[str, str], trainers: tuple[str, ...]) -> str:
    rows = []
    for name, title in titles.items():
        rounds = Rounds.read(name)
        rows.append([title, *map(rounds.shown, trainers), rounds.ratio().with_range()])
    return table(["workload", *(NAMES[trainer] for trainer in trainers), "ratio"], rows)


def throughput_table() -> str:
    rows = []
    for name in WORKLOADS:
        rounds = Rounds.read(name)
        share = f"{rounds.rate('axiomrl') / rounds.rate('envs only'):.0%}"
        rows.append([f"`{name}`", *map(rounds.shown, ON_POLICY_TRAINERS), rounds.ratio().with_range(), share])
    names = [NAMES[trainer] for trainer in ON_POLICY_TRAINERS]
    return table(["workload", *names, "ratio", "share of the env-only limit"], rows)


def many_workers_table() -> str:
    rounds, runs = Rounds.read("cartpole-32-workers"), read_result("speed/cartpole-32-workers")["runs"]
    titles = {"axiomrl": "AxiomRL", "central": "AxiomRL with `--inference central`", "sf": "Sample Factory"}
    rows = []
    for trainer, title in titles.items():
        ratio = "" if trainer in rounds.peers else rounds.ratio(trainer).with_range()
        memory = median(run["memory_gb"] for run in runs[trainer])
        rows.append([title, ratio, f"{two_digits(memory)} GB"])
    return table(["trainer", "speed, as a multiple of Sample Factory's", "memory"], rows)


def to_score_table() -> str:
    races = {}
    for name in RACES:
        result = read_result(f"to-score/{name}")
        races[f"{result['score']:,} on {result['env']}"] = result["seconds"]
    runs = read_result("joints/to-score")["runs"]
    races["rsl_rl's last return on `joints`"] = {
        name: [run[name] for run in runs] for name in ("axiomrl", "rsl_rl")
    }
    rows = []
    for goal, times in races.items():
        for place, (trainer, own) in enumerate(times.items()):
            seconds = [math.inf if time is None else time for time in own]
            middle = "never" if math.isinf(median(seconds)) else number(median(seconds))
            rows.append(["" if place else goal, NAMES[trainer], middle, by_seed(seconds, len(seconds))])
    return table(["return to reach", "trainer", "seconds", "by seed"], rows)


def all_tables() -> dict[str, str]:
    return {
        "headline": readme_table(),
        "throughput": throughput_table(),
        "replay-speed": speeds_table(REPLAYED, ("axiomrl", "sb3", "sbx")),
        "rsl-rl": speeds_table({"joints": "`joints`"}, ("axiomrl", "rsl_rl")),
        "compiled-envs": speeds_table(COMPILED, ("axiomrl", "rltools", "rejax")),
        "to-score": to_score_table(),
        "many-workers": many_workers_table(),
    }


def draw_chart() -> None:
    figure, grid = plt.subplots(1, len(WORKLOADS), figsize=(13, 2.4), layout="constrained", sharey=True)
    names = [NAMES[trainer] for trainer in ON_POLICY_TRAINERS]
    colours = ["#0072B2" if trainer == "axiomrl" else "0.7" for trainer in ON_POLICY_TRAINERS]
    for name, axes in zip(WORKLOADS, grid, strict=True):
        rounds = Rounds.read(name)
        rates = [rounds.rate(trainer) if trainer in rounds.rates else 0 for trainer in ON_POLICY_TRAINERS]
        bars = axes.barh(names, rates, color=colours)
        axes.bar_label(bars, [*map(rounds.shown, ON_POLICY_TRAINERS)], padding=3, fontsize=9)
        ratio = rounds.ratio()
        axes.set_title(f"{name}: {ratio}{'' if ratio.is_tie else ' times'}", fontsize=10)
        axes.set_xlim(0, 1.6 * max(rates))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].invert_yaxis()
    figure.supxlabel("steps a second on two CPU cores, in float32", fontsize=10)
    figure.savefig(CHART, dpi=100)
