"""Learning with many agents and many policies, from the shipped presets.

python -m benchmarks.scores.many [TRIAL ...] [--placement='--num-workers 1']
"""

import json
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

import axiomrl
from axiomrl.usercode.importing import import_object
from benchmarks.common import evaluation, greedy_return, read_summary
from benchmarks.scores.trials import Attempt, Suite, Trial

SPREAD = "mpe2.simple_spread_v4:parallel_env"
ZOMBIES = "pettingzoo.butterfly.knights_archers_zombies_v11:parallel_env"
GAMES = {
    "tictactoe": "pettingzoo.classic.tictactoe_v3:env",
    "connect-four": "pettingzoo.classic.connect_four_v3:env",
}
SPREAD_EPISODES, ZOMBIE_EPISODES, GAMES_PLAYED = 300, 100, 1000
LOOKAHEAD_SECONDS = 0.2  # with which the script brakes; the best of six from 0 to 0.6
WIDE_RANGES = {
    "lr": [1e-5, 1e-2],
    "gamma": [0.9, 0.9999],
    "entropy_weight": [1e-4, 0.1],
    "gae_lambda": [0.8, 0.99],
}

Team = Callable[[Any, dict[str, Any]], dict[str, Any]]  # from the env and its observations, to actions


def play(path: str, team: Team, episodes: int) -> dict[str, float]:
    """On the env's own API and the same seeds for every team. A return is the mean per agent."""
    env, returns, deaths = import_object(path)(), [], 0
    for episode in range(episodes):
        observations, total = env.reset(seed=10_000 + episode)[0], 0.0
        for place, agent in enumerate(env.agents):
            env.action_space(agent).seed(100 * episode + place)
        while env.agents:
            observations, rewards, terminated, *_ = env.step(team(env, observations))
            total += float(sum(rewards.values()))
            deaths += sum(map(bool, terminated.values())) if env.agents else 0
        returns.append(total / len(env.possible_agents))
    return {"mean": fmean(returns), "error": stdev(returns) / episodes**0.5, "early_deaths": deaths}


def at_random(env: Any, observations: dict[str, Any]) -> dict[str, Any]:
    return {agent: env.action_space(agent).sample() for agent in env.agents}


def scripted(env: Any, observations: dict[str, Any]) -> dict[str, Any]:
    """Shares the landmarks out so that the ways to them are shortest, and steers each agent to its own."""
    world = env.unwrapped.world
    offsets = np.array(
        [[mark.state.p_pos - agent.state.p_pos for mark in world.landmarks] for agent in world.agents]
    )
    distances = np.linalg.norm(offsets, axis=2)
    order = min(
        permutations(range(len(offsets))), key=lambda order: distances[range(len(order)), order].sum()
    )
    actions = {}
    for place, agent in enumerate(world.agents):
        way = offsets[place, order[place]] - LOOKAHEAD_SECONDS * agent.state.p_vel
        axis = int(np.abs(way).argmax())
        actions[agent.name] = 1 + 2 * axis + int(way[axis] > 0)  # left, right, down, up
    return actions


def trained(run: Path, stochastic: bool = False) -> Team:
    agent = axiomrl.load(run)
    return lambda env, observations: {
        name: agent.act(observations[name], stochastic=stochastic) for name in env.agents
    }


def spread(attempt: Attempt) -> dict[str, Any]:
    run = attempt.train("--env", SPREAD, "--algo", "mappo")
    teams = {"random": at_random, "scripted": scripted, "mappo": trained(run)}
    scores = {name: play(SPREAD, team, SPREAD_EPISODES)["mean"] for name, team in teams.items()}
    return scores | {"steps": read_summary(run)["steps"]}


def zombies(attempt: Attempt) -> dict[str, Any]:
    run = attempt.train("--env", ZOMBIES)
    teams = {"random": at_random, "appo": trained(run), "sampling": trained(run, stochastic=True)}
    scores = {name: play(ZOMBIES, team, ZOMBIE_EPISODES) for name, team in teams.items()}
    return scores | {"steps": read_summary(run)["steps"]}


def self_play(attempt: Attempt) -> dict[str, Any]:
    run = attempt.train("--env", GAMES[attempt.name], "--self-play")
    return evaluation(run, GAMES_PLAYED, "--opponent", "random")


def population(attempt: Attempt) -> dict[str, Any]:
    """The same seed draws the same four. The best of each run is chosen by its training return."""
    flags = ("--env", "LunarLander-v3", "--population", 4, "--minibatches", 4)
    flags += ("--population-ranges", json.dumps(WIDE_RANGES))
    result = {}
    for name, more in {"bred": (), "alone": ("--population-every", "1e12")}.items():
        run = attempt.train(*flags, *more, suffix=f"-{name}")
        scores = [member["score"] for member in json.loads((run / "population.json").read_text())["members"]]
        result[name] = {"training": max(scores), "greedy": greedy_return(run), "members": scores}
    return result


SUITE = Suite(
    "many",
    {
        "spread": Trial(spread),
        **{name: Trial(self_play, seeds=(1,)) for name in GAMES},
        "zombies": Trial(zombies),
        "population": Trial(population),
    },
)

if __name__ == "__main__":
    SUITE.main()
