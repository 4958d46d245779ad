"""What the presets score on batched simulators: python -m benchmarks.scores.simulators [TRIAL ...]"""

import json
from functools import partial
from typing import Any

import torch

from axiomrl_ext.families.vmas import MAX_STEPS
from benchmarks.common import evaluation, hardware, read_metrics
from benchmarks.scores.trials import Attempt, Suite, Trial

EPISODES = 1000


def trained(attempt: Attempt, *flags: object, suffix: str = "") -> dict[str, Any]:
    """The mean training return of the last 100 episodes, and what the run cost."""
    last = read_metrics(attempt.train(*flags, suffix=suffix))[-1]
    return {key: last[key] for key in ("episode_return", "steps", "seconds")} | {"hardware": hardware()}


def stand_ins(attempt: Attempt) -> dict[str, Any]:
    """Each with default settings, with how many simulators it built and whether its `distance` was logged."""
    results = {}
    attempt.work.mkdir(parents=True, exist_ok=True)
    for name in ("Undeclared", "NoFinal", "OlderNames"):
        built = attempt.work / f"{name}-{attempt.seed}.built"
        flags = ("--env", f"tests.simulators:{name}", "--env-kwargs", json.dumps({"built": str(built)}))
        results[name] = trained(attempt, *flags, "--total-steps", "1e6", suffix=name)
        logged = read_metrics(attempt.work / f"{attempt.name}-{attempt.seed}{name}")
        results[name] |= {
            "built": len(built.read_text().splitlines()),
            "logged": "info/distance" in logged[0],
        }
    return results


def preset(env: str, attempt: Attempt) -> dict[str, Any]:
    """APPO, for as many steps as the env's preset says."""
    return trained(attempt, "--env", env)


def balance(attempt: Attempt) -> dict[str, Any]:
    """MAPPO's greedy return, beside that of VMAS's own heuristic."""
    result = trained(attempt, "--env", "vmas:balance", "--algo", "mappo")
    played = evaluation(attempt.work / f"{attempt.name}-{attempt.seed}", EPISODES)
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


SUITE = Suite(
    "simulators",
    {
        "stand-ins": Trial(stand_ins),
        "breakout": Trial(partial(preset, "pgx:minatar-breakout")),
        "asterix": Trial(partial(preset, "pgx:minatar-asterix")),
        "swingup": Trial(partial(preset, "playground:CartpoleSwingup")),
        "balance": Trial(balance),
    },
)

if __name__ == "__main__":
    SUITE.main()
