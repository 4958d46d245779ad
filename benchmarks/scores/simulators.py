"""What the presets score on batched simulators: python -m benchmarks.scores.simulators [TRIAL ...]"""

from functools import partial
from typing import Any

import torch

from axiomrl_ext.families.vmas import MAX_STEPS
from benchmarks.common import evaluation, read_metrics
from benchmarks.scores.trials import STAND_INS, Attempt, Suite, Trial

EPISODES = 1000


def trained(attempt: Attempt, *flags: object, suffix: str = "") -> dict[str, Any]:
    """The last training return, and what the run cost."""
    last = read_metrics(attempt.train(*flags, suffix=suffix))[-1]
    return {key: last[key] for key in ("episode_return", "steps", "seconds")}


def stand_ins(attempt: Attempt) -> dict[str, Any]:
    """Each with default settings."""
    return {
        name: trained(attempt, "--env", f"tests.simulators:{name}", "--total-steps", 1e6, suffix=name)
        for name in STAND_INS
    }


def preset(env: str, attempt: Attempt) -> dict[str, Any]:
    """APPO, for as many steps as the env's preset says."""
    return trained(attempt, "--env", env)


def balance(attempt: Attempt) -> dict[str, Any]:
    """MAPPO's greedy return, beside that of VMAS's own heuristic."""
    result = trained(attempt, "--env", "vmas:balance", "--algo", "mappo")
    played = evaluation(attempt.folder(), EPISODES)
    ours = {"mean": played["mean_return"], "error": played["std_return"] / EPISODES**0.5}
    return result | {"mappo": ours, "heuristic": heuristic_return(attempt.seed)}


def heuristic_return(seed: int) -> dict[str, float]:
    """Of each env's first episode, through VMAS's own interface and with the same time limit."""
    import vmas
    from vmas.scenarios.balance import HeuristicPolicy

    env, policy = vmas.make_env("balance", EPISODES, seed=seed), HeuristicPolicy(continuous_action=True)
    observations, returns, playing = (
        env.reset(),
        torch.zeros(EPISODES),
        torch.ones(EPISODES, dtype=torch.bool),
    )
    for _ in range(MAX_STEPS):
        actions = [
            policy.compute_action(each, agent.u_range)
            for each, agent in zip(observations, env.agents, strict=True)
        ]
        observations, rewards, ended, _ = env.step(actions)
        returns += torch.stack(rewards).mean(0) * playing
        playing &= ~ended
    return {"mean": returns.mean().item(), "error": returns.std().item() / EPISODES**0.5}


MEASURES = {
    "stand-ins": stand_ins,
    "breakout": partial(preset, "pgx:minatar-breakout"),
    "asterix": partial(preset, "pgx:minatar-asterix"),
    "swingup": partial(preset, "playground:CartpoleSwingup"),
    "balance": balance,
}
SUITE = Suite("simulators", {name: Trial(measure, seeds=(1,)) for name, measure in MEASURES.items()})

if __name__ == "__main__":
    SUITE.main()
