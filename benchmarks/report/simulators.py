"""The tables of batched simulators."""

import json
from statistics import fmean, median

from benchmarks.common import RESULTS
from benchmarks.report.learning import millions
from benchmarks.report.tables import listed, number, ranged, scores, table
from benchmarks.scores import mjlab
from benchmarks.scores.simulators import SUITE

ENVS = {
    "breakout": "pgx:minatar-breakout",
    "asterix": "pgx:minatar-asterix",
    "swingup": "playground:CartpoleSwingup",
    "balance": "vmas:balance",
}


def scores_table() -> str:
    """A row for each real simulator, and one for the stand-ins."""
    rows = []
    for name, env in ENVS.items():
        (run,) = SUITE.recorded(name)
        algo, score = "appo", number(run["episode_return"])
        if "heuristic" in run:
            ours, theirs = (
                f"{run[key]['mean']:.1f} ± {run[key]['error']:.1f}" for key in ("mappo", "heuristic")
            )
            algo, score = "mappo", f"{score}; greedy {ours}, and VMAS's heuristic {theirs}"
        rows.append([f"`{env}`", algo, millions(run["steps"]), score])
    runs = [run for run in SUITE.recorded("stand-ins")[0].values() if isinstance(run, dict)]
    scores = listed(run["episode_return"] for run in runs)
    rows.append(["the three stand-ins", "appo", millions(runs[0]["steps"]), scores])
    return table(["env", "algo", "steps", "return"], rows)


def mjlab_table() -> str:
    """Each trainer's mean over its recorded seeds, with each seed's."""
    labels = {"axiomrl": "AxiomRL's `appo`", "rsl_rl": "mjlab's rsl_rl", "idle": "never pushing the cart"}
    runs = {name: mjlab.SUITE.recorded(name) for name in labels}
    means = {name: fmean(run["greedy_return"] for run in runs[name]) for name in labels}
    rows = [
        [label, scores(runs[name], "greedy_return"), f"{means[name] / means['rsl_rl']:.1%}"]
        for name, label in labels.items()
    ]
    return table(["policy", "greedy return", "share of rsl_rl's"], rows)


def rsl_rl_table() -> str:
    """Medians, and the range of the ratios."""
    speed, race = (
        json.loads((RESULTS / f"joints/{name}.json").read_text()) for name in ("speed", "to-score")
    )
    rates = [number(median(speed["runs"][name])) for name in ("axiomrl", "rsl_rl")]
    times = [number(median(run[name] for run in race["runs"])) for name in ("axiomrl", "rsl_rl")]
    sooner = [run["rsl_rl"] / run["axiomrl"] for run in race["runs"]]
    rows = [
        ["steps a second", *rates, ranged(speed["ratios"])],
        ["seconds to rsl_rl's final return", *times, ranged(sooner)],
    ]
    return table(["`joints`", "AxiomRL", "rsl_rl", "times faster"], rows)
