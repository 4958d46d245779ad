"""The one loop that plays whole episodes: to evaluate, to show or to record them, on any batch of envs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from axiomrl.envs.adapters.batch import EnvBatch
from axiomrl.envs.adapters.episodes import Episode, Played
from axiomrl.envs.spaces.layout import BadValueError
from axiomrl.envs.spaces.nests import as_numpy
from axiomrl.envs.spaces.observations import LAST_REWARD
from axiomrl.errors import RunError
from axiomrl.shared.messages import Fault

LONGEST_EPISODE = 200_000  # steps to wait for one to end

# From a row, and the columns whose actions are due, to an action for each column.
Play = Callable[[dict[str, Any], np.ndarray], torch.Tensor]
# Is shown the first env whenever it has new observations. Playing stops if it returns True.
Watch = Callable[[Any], object]


class EndlessEpisodeError(RunError):
    """An episode outlasts `LONGEST_EPISODE`."""


def play_each_way(play: Callable[[bool], list[Episode]], ways: Sequence[bool]) -> Played:
    """Calls `play` with each value of `stochastic`. A way that gets stuck is left out, unless all do."""
    played: Played = {}
    for stochastic in ways:
        try:
            played[stochastic] = play(stochastic)
        except EndlessEpisodeError:
            if not played and stochastic == ways[-1]:
                raise
    return played


def play_episodes(
    envs: EnvBatch, row: dict[str, Any], teams: Sequence[Play], episodes: int, watch: Watch | None = None
) -> Iterator[Episode]:
    """Plays on from the envs' first row. A column is played by the team that `envs.opponents` numbers.

    Each env has its quota of episodes beforehand: taking the first ones to end would favour short ones.
    """
    quotas = [len(range(env, episodes, len(envs.envs))) for env in range(len(envs.envs))]
    device = torch.as_tensor(row["episode_start"]).device
    actions = torch.zeros(len(envs.observed), envs.policy_map.action_size, device=device)
    rewards = torch.zeros(len(actions), device=device)  # for any team that reads them, such as an opponent
    row.setdefault(LAST_REWARD, rewards if torch.is_tensor(row["episode_start"]) else rewards.numpy())
    steps_since_episode = 0
    while episodes:
        if watch and watch(envs.instances[0]) is True:
            return
        if (steps_since_episode := steps_since_episode + 1) > LONGEST_EPISODE:
            raise EndlessEpisodeError(
                f"an episode has lasted {LONGEST_EPISODE:,} steps; give the env a time limit"
            )
        due = envs.observed & ~as_numpy(row["final"])
        for number, team in enumerate(teams):
            if (own := due & (envs.opponents == number)).any():
                actions[own] = team(row, own)[own]
        for _, step, error in envs.step(
            actions if torch.is_tensor(row["episode_start"]) else actions.numpy(), row
        ).faults:
            if isinstance(error, BadValueError):
                raise RunError(f"the env returned {error} at its step {step}")
            raise RunError(Fault.of(f"the env failed at its step {step}", error).in_full)
        for episode in envs.book.close().listed():
            if quotas[episode.env]:
                quotas[episode.env] -= 1
                episodes -= 1
                steps_since_episode = 0
                yield episode
    if watch and not envs.resets_in_step:  # which would show the next episode
        watch(envs.instances[0])
