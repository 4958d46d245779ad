"""`axiomrl check`: an env's steps in this process, and its habits in fresh ones."""

from functools import partial

from axiomrl.config.settings import Config
from axiomrl.envs.checks.api import Findings, check, maker_to_check
from axiomrl.envs.checks.reproducibility import Habits, habits_of
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.errors import RunError
from axiomrl.runtime.processes.standby import call_isolated

REPEATED_STEPS = 200
HASH_SEEDS = "1234"  # one process for each; a set of two names has the same order in all once in eight times


def check_thoroughly(config: Config, steps: int) -> Findings:
    """As `check`. A simulator, which may be built only once, is not tried again."""
    findings = check(config, steps)
    if findings.is_simulator or findings.faults.keys() & {"api", "raised"}:
        return findings
    maker = maker_to_check(config)
    try:
        first, *others = (
            _habits_with(seed, maker, config, min(steps, REPEATED_STEPS)) for seed in HASH_SEEDS
        )
    except RunError as error:
        findings.faults["fresh"] = f"in a process of its own, {error}"
        return findings
    findings.facts[-1:-1] = first.facts
    findings.faults |= first.faults
    if any(each.agents != first.agents for each in others):
        findings.faults["order"] = (
            "the order of possible_agents changes from one process to the next, as a set's does; "
            "a run keeps the first that it sees, so two runs do not repeat each other"
        )
    elif differing := [
        step
        for each in others
        for step, pair in enumerate(zip(first.digests, each.digests, strict=True), 1)
        if len(set(pair)) > 1
    ]:
        findings.faults["repeat"] = (
            f"at step {min(differing)}, the same seed and actions gave another result in another process, so "
            "--deterministic will not repeat; look for an unseeded generator, the clock, or a set's order"
        )
    return findings


def _habits_with(hash_seed: str, maker: EnvMaker, config: Config, steps: int) -> Habits:
    work = partial(habits_of, maker, config, steps)
    return call_isolated(
        work, "the env", config.start_timeout, "--start-timeout", {"PYTHONHASHSEED": hash_seed}
    )
