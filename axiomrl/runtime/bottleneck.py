"""Tells from the stages' busy shares what holds a run back."""

from collections.abc import Mapping

from axiomrl.config.settings import Config

SATURATED = 0.6
ADVICE = {
    "workers": "Stepping the envs is the bottleneck. More CPUs, or a faster env, would help.",
    "inference": "Inference is the bottleneck. More envs, or more --inference-workers, would help.",
    "learner": "The learner is the bottleneck. A faster device, or fewer and larger minibatches, would help.",
    "waiting": "No stage is full: workers and inference wait for each other. More envs would help.",
}


def bottleneck(shares: Mapping[str, float], config: Config, cpus: int) -> str:
    """A key of ADVICE."""
    busy = dict(shares)
    if config.serial or config.simulator:  # the stages take turns
        return max(busy, key=busy.__getitem__)
    if config.inference == "local":  # one process does both, so they are full together
        larger = max(("workers", "inference"), key=busy.__getitem__)
        busy = {larger: busy["workers"] + busy["inference"], "learner": busy["learner"]}
    else:  # workers that outnumber the CPUs queue for them
        busy["workers"] *= max(1, (config.num_workers or 1) / cpus)
    fullest = max(busy, key=busy.__getitem__)
    idle = busy[fullest] < SATURATED and sum(busy.values()) < 1 and config.inference == "central"
    return "waiting" if idle else fullest
