"""The tables of sampling on Ray, and the estimate of where a cluster saturates."""

from statistics import median

from benchmarks.cluster import TIMED
from benchmarks.report_speed import read
from benchmarks.tables import number, table

SHARE_TO_KEEP = 0.7
GIGABITS, ENV_COUNTS = (10, 100), (1_000, 10_000)


def learning_table() -> str:
    rows = [
        [
            name,
            number(run["greedy"]),
            ", ".join(f"{steps:,}" for steps in run["node_steps"].values()),
            str(run["exit_code"]),
            str(len(run["left_behind"])),
        ]
        for name, run in read("cluster/learning")["runs"].items()
    ]
    return table(["run", "greedy return", "steps by node", "exit code", "processes left"], rows)


def speed_table() -> str:
    rows = []
    for name in TIMED:
        result = read("cluster/speed")[name]
        rates = (f"{median(result[kind]):,.0f}" for kind in ("plain", "ray"))
        target = f"{SHARE_TO_KEEP:.0%}{'' if result['ratio'] >= SHARE_TO_KEEP else ', missed'}"
        rows.append([name, *rates, f"**{result['ratio']:.0%}**", target])
    return table(["workload", "plain", "`--ray local`", "kept", "target"], rows)


def costs_table() -> str:
    costs, keys = read("cluster/costs"), ("bytes", "node", "gateway", "store", "learner")
    rows = [[name, *(number(costs[name][key]) for key in keys)] for name in TIMED]
    return table(["per step", "bytes sent", "node, µs", "gateway, µs", "Ray's head, µs", "learner, µs"], rows)


def saturation_table() -> str:
    """Steps a second: what so many envs could offer, and what each shared part could take."""
    costs = [read("cluster/costs")[name] for name in TIMED]
    limits = {
        **{f"{count:,} envs offer": [count * 1e6 / each["node"] for each in costs] for count in ENV_COUNTS},
        **{
            f"a {bits} Gbit/s link takes": [bits * 1e9 / 8 / each["bytes"] for each in costs]
            for bits in GIGABITS
        },
        "the gateway takes, on one CPU": [1e6 / each["gateway"] for each in costs],
        "the learner takes, on one CPU": [1e6 / each["learner"] for each in costs],
    }
    rows = []
    for what, rates in limits.items():
        cells = [f"{float(f'{rate:.2g}'):,.0f}" for rate in rates]
        if "takes" in what:
            envs = (
                float(f"{rate * each['node'] / 1e6:.2g}") for rate, each in zip(rates, costs, strict=True)
            )
            cells = [f"{cell} ({count:,g})" for cell, count in zip(cells, envs, strict=True)]
        rows.append([what, *cells])
    return table(["steps a second (and the envs that fill it)", *TIMED], rows)
