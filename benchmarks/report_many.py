"""The table of learning with many agents and many policies."""

from statistics import fmean

from benchmarks.many import SUITE
from benchmarks.report_learning import millions
from benchmarks.tables import Judged, judged_table, listed, number

GAP_TO_CLOSE, MOST_LOSSES, FEWEST_WINS = 0.6, 0.02, 0.95


def spread(runs: list[dict]) -> Judged:
    random, scripted, mappo = (fmean(run[team] for run in runs) for team in ("random", "scripted", "mappo"))
    closed = (mappo - random) / (scripted - random)
    scores = (
        f"random {number(random)}, scripted {number(scripted)}, MAPPO {listed(run['mappo'] for run in runs)}"
    )
    return f"**{closed:.0%}** at {millions(runs[0]['steps'])}: {scores}", closed >= GAP_TO_CLOSE


def games(run: dict) -> str:
    return f"wins {run['win_rate']:.1%} and loses {run['loss_rate']:.1%} at {millions(run['steps'])}"


def zombies(runs: list[dict]) -> Judged:
    ours, _, random = teams = [runs[0][team] for team in ("appo", "sampling", "random")]
    shown = (f"{each['mean']:.2f} ± {each['error']:.2f}" for each in teams)
    scores = "{} greedy and {} sampling, against {}".format(*shown)
    beats = ours["mean"] - random["mean"] > 2 * (ours["error"] + random["error"])
    return f"{scores} at {millions(runs[0]['steps'])}; {ours['early_deaths']} agents died mid-episode", beats


def population(runs: list[dict]) -> Judged:
    bred, alone = ([run[kind]["greedy"] for run in runs] for kind in ("bred", "alone"))
    text = f"**{number(fmean(bred))}** ({listed(bred)}) against {number(fmean(alone))} ({listed(alone)})"
    return text, fmean(bred) > fmean(alone)


ROWS = {
    "spread": ("MAPPO on simple_spread closes 60% of the gap", spread),
    "tictactoe": (
        "tic-tac-toe loses at most 2%",
        lambda runs: (games(runs[0]), runs[0]["loss_rate"] <= MOST_LOSSES),
    ),
    "connect-four": (
        "Connect Four wins at least 95%",
        lambda runs: (games(runs[0]), runs[0]["win_rate"] >= FEWEST_WINS),
    ),
    "zombies": ("knights_archers_zombies beats random", zombies),
    "zombies-team": ("the same, trained on a shared reward", zombies),
    "population": ("a population of 4 on LunarLander beats the same four left alone", population),
}


def many_table() -> str:
    return judged_table(SUITE, ROWS)
