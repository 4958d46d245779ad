"""The tables and the chart of speed."""

import json
import math
from statistics import median

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

from benchmarks.common import RESULTS, ROOT
from benchmarks.report.tables import ranged, table
from benchmarks.speed import placement
from benchmarks.speed.time_to_score import RACES

CHART = ROOT / "docs" / "speed.png"
WORKLOADS = ("cartpole", "cheetah", "pong", "vector", "recurrent", "lstm")
NAMES = {"axiomrl": "AxiomRL", "sf": "Sample Factory", "sb3": "SB3", "puffer": "PufferLib"}


def read(name: str) -> dict:
    return json.loads((RESULTS / f"{name}.json").read_text())


def medians(contest: str, key: str = "steps_per_second") -> dict[str, float]:
    runs = read(f"speed/{contest}")["runs"]
    return {trainer: median(run[key] for run in own) for trainer, own in runs.items() if key in own[0]}


def ratio_cell(contest: str, timed: str = "", rival: str = "") -> str:
    """The ratio of two medians, and its range over the rounds: by default ours to the fastest rival's."""
    result, rates = read(f"speed/{contest}"), medians(contest)
    timed = timed or next(iter(rates))
    rival = rival or max(result["rivals"], key=rates.__getitem__)
    ratio = rates[timed] / rates[rival]
    rounds = zip(result["runs"][timed], result["runs"][rival], strict=True)
    ratios = [ours["steps_per_second"] / theirs["steps_per_second"] for ours, theirs in rounds]
    return f"**{ratio:.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def throughput_table() -> str:
    rows = []
    for name in WORKLOADS:
        rates = medians(name)
        rows.append(
            [
                name,
                *(f"{rates[trainer]:,.0f}" if trainer in rates else "" for trainer in NAMES),
                ratio_cell(name),
                f"{rates['axiomrl'] / rates['envs only']:.0%}",
            ]
        )
    return table(["workload", *NAMES.values(), "ratio", "share of the env-only limit"], rows)


def pairs_table(pairs: dict[str, tuple[str, str, str]], header: list[str]) -> str:
    """A row for each description, from a contest, the trainer that is timed and the one beside it."""
    rows = [
        [what, *(f"{medians(contest)[trainer]:,.0f}" for trainer in trainers), ratio_cell(contest, *trainers)]
        for what, (contest, *trainers) in pairs.items()
    ]
    return table([*header, "ratio"], rows)


def variants_table() -> str:
    pairs = {
        "pong with `--precision bf16`": ("pong", "bf16", "axiomrl"),
        "recurrent with `--rnn mingru`": ("recurrent", "mingru", "axiomrl"),
        "`axiomrl-run --algo appo` with `--num-workers 32`": ("headline", "32 workers", "automatic"),
    }
    return pairs_table(pairs, ["work", "with the flag", "without it"])


def compiled_envs_table() -> str:
    pairs = {
        "`sac` on Pendulum, beside RLtools": ("rltools", "axiomrl", "rltools"),
        "vector with a separate critic, beside rejax": ("rejax", "axiomrl", "rejax"),
    }
    return pairs_table(pairs, ["work", "AxiomRL", "the peer"])


def many_workers_table() -> str:
    contest, rows = "cartpole-32-workers", []
    names = {"axiomrl": "AxiomRL", "central": "AxiomRL with `--inference central`", "sf": "Sample Factory"}
    for trainer, name in names.items():
        ratio = ratio_cell(contest, trainer) if trainer != "sf" else ""
        memory = f"{medians(contest, 'memory_gb')[trainer]:.2f} GB"
        rows.append([name, f"{medians(contest)[trainer]:,.0f}", ratio, memory])
    return table(["trainer", "steps a second", "ratio", "memory"], rows)


def start_table() -> str:
    result = read("speed/start")
    launches = {"axiomrl-run": "`axiomrl-run`", "train": "a script that calls `train()`"}
    rows = [
        [what, f"{median(result[name]):.1f} ({min(result[name]):.1f} to {max(result[name]):.1f})"]
        for name, what in launches.items()
    ]
    return table(["launch", "seconds until the first update"], rows)


def to_score_table() -> str:
    def shown(seconds: float | None) -> str:
        return f"{seconds:,.1f} s" if seconds and math.isfinite(seconds) else "never"

    rows = []
    for result in (read(f"to-score/{name}") for name in RACES):
        own, (sf, *_), (sb3, *_) = result["seconds"].values()
        ours = median(each or math.inf for each in own)
        ratios = " and ".join(f"**{each / ours:.1f}**" if each else "unknown" for each in (sf, sb3))
        ratios = ratios if math.isfinite(ours) else ""
        by_seed = f"{shown(ours)} ({', '.join(map(shown, own))})"
        rows.append(
            [
                f"{result['env']} {result['score']}",
                by_seed,
                shown(sf),
                shown(sb3),
                ratios,
            ]
        )
    return table(["score", "AxiomRL (by seed)", "Sample Factory", "SB3", "times sooner"], rows)


def placement_table() -> str:
    results = {name: read(f"placement/{name}") for name in placement.FLAGS}
    rows = [[name, f"`{each['best']}`", ranged(each["ratios"])] for name, each in results.items()]
    return table(["workload", "the best of the search", "the automatic placement's share of its speed"], rows)


def scale_table() -> str:
    rows = []
    for small, large in (read("scale")[name] for name in ("envs", "workers")):
        sizes = [f"{small[key]:,} to {large[key]:,}" for key in ("envs", "workers")]
        costs = [
            f"{small[key]:,.1f} to {large[key]:,.1f} (**{large[key] / small[key]:.2f}** times)"
            for key in ("cpu_us_per_step", "memory_mb", "buffers_mb")
        ]
        rows.append(sizes + costs)
    return table(["envs", "workers", "CPU µs per step", "memory, MB", "buffers, MB"], rows)


def ceiling_table() -> str:
    result, rows = read("ceiling"), []
    floats, pixels = result["floats"], result["pixels"]
    for role, count in result["processes"].items():
        small, large = floats["us_per_step"][role], pixels["us_per_step"][role]
        rows.append(
            [
                f"{role} ({count})",
                f"{small * floats['steps_per_request']:.1f}",
                f"{1e3 * (large - small) / (pixels['bytes'] - floats['bytes']):.2f}",
                *(f"{round(1e6 / each['busiest_thread'][role], -4):,.0f}" for each in (floats, pixels)),
            ]
        )
    return table(["processes", "µs per request", "ns per byte", "cap, 4 floats", "cap, 4×84×84"], rows)  # noqa: RUF001


def determinism_table() -> str:
    rows = []
    for count, result in read("determinism")["workers"].items():
        free, fixed = result["--no-deterministic"], result["--deterministic"]
        shares = [kept / whole for kept, whole in zip(fixed, free, strict=True)]
        rows.append([count, f"{median(free):,.0f}", f"{median(fixed):,.0f}", ranged(shares)])
    return table(["workers", "steps a second", "with `--deterministic`", "share of the speed"], rows)


def draw_chart() -> None:
    figure, grid = plt.subplots(1, len(WORKLOADS), figsize=(13, 2.4), layout="constrained", sharey=True)
    for name, axes in zip(WORKLOADS, grid, strict=True):
        rates = medians(name)
        colours = ["#0072B2" if trainer == "axiomrl" else "0.7" for trainer in NAMES]
        bars = axes.barh(list(NAMES.values()), [rates.get(trainer, 0) for trainer in NAMES], color=colours)
        labels = [f"{rates[trainer]:,.0f}" if trainer in rates else "not run" for trainer in NAMES]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set_title(f"{name}: {read(f'speed/{name}')['ratio']:.1f} times the next", fontsize=10)
        axes.set_xlim(0, 1.35 * rates["axiomrl"])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].invert_yaxis()
    figure.supxlabel("steps a second on two CPU cores, in float32", fontsize=10)
    figure.savefig(CHART, dpi=100)
