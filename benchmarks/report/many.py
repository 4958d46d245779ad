"""The table of learning with many agents and many policies."""

from statistics import fmean

from benchmarks.report.learning import millions
from benchmarks.report.tables import number, scores, trial_table
from benchmarks.scores.many import SUITE


def gap_closed(score: float) -> str:
    """Of the way from random to scripted play on simple_spread."""
    random, scripted = (SUITE.recorded("spread")[0][team] for team in ("random", "scripted"))
    share = (score - random) / (scripted - random)
    return f"**{share:.0%}** of the gap from random ({number(random)}) to scripted ({number(scripted)})"


def spread(runs: list[dict]) -> str:
    closed = gap_closed(fmean(run["mappo"] for run in runs))
    return f"{scores(runs, 'mappo')} at {millions(runs[0]['steps'])}: {closed}"


def games(runs: list[dict]) -> str:
    (run,) = runs
    return f"wins {run['win_rate']:.1%} and loses {run['loss_rate']:.1%} at {millions(run['steps'])}"


def zombies(runs: list[dict]) -> str:
    means = [{team: run[team]["mean"] for team in ("appo", "sampling")} for run in runs]
    random = "{mean:.2f} ± {error:.2f}".format(**runs[0]["random"])
    ours = f"{scores(means, 'appo')} greedy and {scores(means, 'sampling')} sampling"
    return f"{ours} at {millions(runs[0]['steps'])}; random play gets {random}"


def population(runs: list[dict]) -> str:
    bred, alone = ([run[kind] for run in runs] for kind in ("bred", "alone"))
    return f"{scores(bred)}; the same four left alone get {scores(alone)}"


ROWS = {
    "spread": ("`mappo` on simple_spread", spread),
    "tictactoe": ("self-play at tic-tac-toe", games),
    "connect-four": ("self-play at Connect Four", games),
    "zombies": ("`appo` on knights_archers_zombies, with `--team-reward 1`", zombies),
    "population": ("a population of 4 on LunarLander", population),
}


def many_table() -> str:
    return trial_table(SUITE, ROWS)
