"""The tables of sampling on Ray, and the estimate of where a cluster saturates."""

from statistics import median

from benchmarks.cluster.__main__ import TIMED
from benchmarks.report.speed import read
from benchmarks.report.tables import number, table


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
        rows.append([name, *rates, f"**{result['ratio']:.0%}**"])
    return table(["workload", "plain", "`--ray local`", "kept"], rows)


def costs_table() -> str:
    costs, keys = read("cluster/costs"), ("bytes", "node", "gateway", "store", "learner")
    rows = [[name, *(number(costs[name][key]) for key in keys)] for name in TIMED]
    return table(["per step", "bytes sent", "node, µs", "gateway, µs", "Ray's head, µs", "learner, µs"], rows)
