"""The tables of learning from replay and from datasets, beside the peers."""

from statistics import fmean

from benchmarks.replay import SUITE
from benchmarks.replay_speed import CONTESTS
from benchmarks.report_speed import medians, ratio_cells
from benchmarks.tables import Judged, judged_table, listed, number, table

SHARE_TO_REACH, SPEED_TARGET = 0.9, 1.5


def mean(runs: list[dict], key: str = "greedy") -> float:
    return fmean(run[key] for run in runs)


def scores(runs: list[dict], key: str = "greedy") -> str:
    return number(mean(runs, key)) + f" ({listed(run[key] for run in runs)})" * (len(runs) > 1)


def beside(runs: list[dict], key: str, others: list[dict], their_key: str = "greedy") -> Judged:
    if not others:
        return f"{scores(runs, key)}; the peer has not been run", False
    share = mean(runs, key) / mean(others, their_key)
    return (
        f"**{share:.0%}**: {scores(runs, key)} against {scores(others, their_key)}",
        share >= SHARE_TO_REACH,
    )


def from_the_mix(runs: list[dict]) -> Judged:
    text, is_met = beside(runs, "iql", SUITE.recorded("mixed-d3rlpy"))
    return f"{text}; BC {scores(runs, 'bc')}", is_met and mean(runs, "iql") > mean(runs, "bc")


ROWS = {
    "sac": (
        "SAC on HalfCheetah-v4 at 100k reaches 90% of SB3's",
        lambda runs: beside(runs, "greedy", SUITE.recorded("sac-sb3")),
    ),
    "cloned": (
        "BC on Hopper-v4 reaches 90% of its teacher",
        lambda runs: beside(runs, "greedy", runs[:1], "teacher"),
    ),
    "mixed": ("IQL on the mixed dataset reaches 90% of d3rlpy's, and beats BC", from_the_mix),
}


def peers_table() -> str:
    return judged_table(SUITE, ROWS)


def speed_table() -> str:
    rows = [
        [
            f"{settings['algo']} on {settings['env']}"
            + (f", `{settings['config']}`" if "config" in settings else ""),
            *(f"{rate:,.0f}" for rate in medians(name).values()),
            *ratio_cells(name, SPEED_TARGET),
        ]
        for name, settings in CONTESTS.items()
    ]
    return table(["preset", "AxiomRL", "SB3, 1 thread", "SB3, 2 threads", "ratio", "target"], rows)
