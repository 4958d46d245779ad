"""Plays whole episodes on a simulator, to evaluate policies."""

from collections.abc import Callable
from statistics import fmean

from axiomrl.envs.adapters.batch import LONGEST_EPISODE, Episode
from axiomrl.errors import RunError
from axiomrl.simulator.rollouts import Rollouts

ROLLOUT = 8  # steps between two looks at which episodes have ended


def play_episodes(
    rollouts: Rollouts, roles: list[int], episodes: int, seed: int, should_stop: Callable[[], bool]
) -> list[Episode]:
    """Each env has its quota beforehand: taking the first episodes to end would favour short ones.

    `roles` has that of each agent. `should_stop` is asked before each rollout, and a stop returns none.
    """
    quotas = [len(range(env, episodes, rollouts.envs)) for env in range(min(episodes, rollouts.envs))]
    played: list[Episode] = []
    steps_since_episode = 0
    rollouts.reset(seed)
    while len(played) < episodes:
        if should_stop():
            return []
        if (steps_since_episode := steps_since_episode + rollouts.steps) > LONGEST_EPISODE:
            raise RunError(f"an episode has lasted {LONGEST_EPISODE:,} steps; give the env a time limit")
        totals = rollouts.collect()
        assert totals is not None
        for step, env in totals.whole[:, : len(quotas)].nonzero().tolist():
            if quotas[env]:
                quotas[env], steps_since_episode = quotas[env] - 1, 0
                returns = totals.returns[step, env].tolist()
                by_role = {
                    role: fmean(total for total, own in zip(returns, roles, strict=True) if own == role)
                    for role in set(roles)
                }
                length, info = int(totals.lengths[step, env]), rollouts.infos.of_episode(step, env)
                played.append(Episode(fmean(returns), length, info, env, by_role))
    return played
