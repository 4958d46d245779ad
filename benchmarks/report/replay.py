"""The tables of learning from replay and from datasets, beside the peers."""

from benchmarks.report.speed import medians, ratio_cell
from benchmarks.report.tables import scores, table, trial_table
from benchmarks.scores.replay import SUITE
from benchmarks.speed.replay import CONTESTS

ROWS = {
    "sac": (
        "`sac` on HalfCheetah-v4 at 100k",
        lambda runs: f"{scores(runs)}; SB3's gets {scores(SUITE.recorded('sac-sb3'))}",
    ),
    "cloned": (
        "`bc` on Hopper-v4",
        lambda runs: f"{scores(runs)}; its teachers get {scores(runs, 'teacher')}",
    ),
    "mixed": (
        "`iql` on the mixed dataset",
        lambda runs: (
            f"{scores(runs, 'iql')}; d3rlpy's gets {scores(SUITE.recorded('mixed-d3rlpy'))}, "
            f"and `bc` {scores(runs, 'bc')}"
        ),
    ),
}


def peers_table() -> str:
    return trial_table(SUITE, ROWS)


def speed_table() -> str:
    rows = [
        [
            f"{settings['algo']} on {settings['env']}"
            + (f", `{settings['config']}`" if "config" in settings else ""),
            *(f"{rate:,.0f}" for rate in medians(name).values()),
            ratio_cell(name),
        ]
        for name, settings in CONTESTS.items()
    ]
    return table(["preset", "AxiomRL", "SB3", "SBX", "ratio"], rows)
