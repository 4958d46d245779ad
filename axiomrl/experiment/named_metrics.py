"""Fails a run whose settings name a metric that it never had.

An env may give a key in only some of its episodes, so a slip in a name is certain only once the run is over.
"""

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.infos import summed_terms
from axiomrl.errors import RunError, nearest
from axiomrl.storage.summary import Run


def check_named_metrics(config: Config, run: Run, episodes_before: int) -> None:
    """Raises RunError. Training episodes count only if some have ended since there were `episodes_before`."""
    metric = config.eval_metric.removeprefix("-")
    ranked_by = config.population_metric.removeprefix("-")
    evaluated = _names_in(run.evaluations) if metric != "mean_return" else []
    if evaluated and metric not in evaluated:
        raise _missing("--eval-metric", metric, evaluated, "best.pt is merely the latest")
    if not (config.sum_info or ranked_by.startswith("info/")):
        return
    lines = run.metrics
    if not lines or lines[-1].get("episodes", 0) <= episodes_before:
        return
    logged = _names_in(lines)
    keys = [name.removeprefix("info/") for name in logged if name.startswith("info/")]
    sums = dict.fromkeys(key.removesuffix("/sum") for key in keys if key.endswith("/sum"))
    for pattern in config.sum_info:
        if not summed_terms(sums, (pattern,)):
            raise _missing("--sum-info", pattern, keys, "nothing was added up for it")
    if config.population > 1 and ranked_by not in logged:
        raise _missing("--population-metric", ranked_by, logged, "the members were never ranked")


def _names_in(lines: list[dict[str, object]]) -> list[str]:
    return list(dict.fromkeys(name for line in lines for name in line))


def _missing(flag: str, name: str, known: list[str], outcome: str) -> RunError:
    hint = nearest(name, known) or (f"; it had {', '.join(known)}." if known else ".")
    return RunError(f"{flag}: the run never had {name!r}, so {outcome}{hint} The run is saved.")
