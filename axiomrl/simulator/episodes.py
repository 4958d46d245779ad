"""Episodes' returns and lengths, worked out on the device from a whole rollout's rewards."""

from typing import NamedTuple

import torch
from torch import Tensor

from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.shared.counters import RECENT_EPISODES, EpisodeSummary, Tally
from axiomrl.simulator.infos import Infos


class Totals(NamedTuple):
    """Where each env's episode stands after each step."""

    returns: Tensor  # [T, N, agents]
    lengths: Tensor  # [T, N]
    whole: Tensor  # [T, N]: the episode ended here, and had its true length


class Episodes:
    """Carries the totals of unfinished episodes from one rollout to the next."""

    def __init__(self, envs: int, agents: int, device: torch.device) -> None:
        self._running = torch.zeros(envs, agents + 1, dtype=torch.float64, device=device)  # and the length
        self._is_cut = torch.zeros(envs, dtype=torch.bool, device=device)

    def restart(self) -> None:
        """Every env begins an episode."""
        self._running.zero_()
        self._is_cut.zero_()

    def cut(self, envs: Tensor) -> None:
        """Leaves out the episodes under way in the envs that are flagged [N], whose ages were changed."""
        self._is_cut |= envs.to(self._is_cut.device)

    def add(self, rewards: Tensor, acted: Tensor, ended: Tensor) -> Totals:
        """For rewards [T, N, agents], and flags [T, N] of the steps that count and that end an episode."""
        gains = torch.where(acted[..., None], torch.nn.functional.pad(rewards, (0, 1), value=1), 0)
        sums = torch.cat([-self._running[None], gains.cumsum(0, dtype=torch.float64)])
        steps = torch.arange(1, len(ended) + 1, device=ended.device)
        # For each step, and after the last: how many steps had passed when its episode began.
        starts = torch.nn.functional.pad((ended * steps[:, None]).cummax(0).values, (0, 0, 1, 0))
        at_start = sums.gather(0, starts[..., None].expand_as(sums))
        totals = sums[1:] - at_start[:-1]
        whole = ended & ~(self._is_cut & (starts[:-1] == 0))
        self._running.copy_(sums[-1] - at_start[-1])
        self._is_cut &= starts[-1] == 0
        return Totals(totals[..., :-1], totals[..., -1], whole)


def summarize(totals: Totals, infos: Infos, policy_map: PolicyMap) -> EpisodeSummary:
    """Brings to the host the little that a report needs: counts, sums and the latest episodes."""
    summary = _summary(totals, infos, totals.whole, slice(None))
    member_of_env = torch.arange(totals.whole.shape[1], device=totals.whole.device) % policy_map.members
    roles = list(policy_map.agents.values()) or [0]
    for policy, name in enumerate(policy_map.names if len(policy_map.names) > 1 else ()):
        member, role = divmod(policy, len(policy_map.roles))
        agents = [place for place, own in enumerate(roles) if own == role]
        summary.policies[name] = _summary(totals, infos, totals.whole & (member_of_env == member), agents)
    return summary


def tallies_of(totals: Totals, infos: Infos, began: Tensor, now: int) -> dict[int, Tally]:
    """Of the rollout's episodes, by the number of the newest env attribute as they began.

    `began` [N] has that of the episodes under way before the rollout, and is brought up to date.
    """
    numbers = torch.where(totals.whole.cumsum(0) == 1, began, now)
    began.masked_fill_(totals.whole.any(0), now)
    tallies = {}
    for number in numbers[totals.whole].unique().tolist():
        counted = totals.whole & (numbers == number)
        (sums, counts), count = infos.sums(counted), int(counted.sum())
        tallies[number] = {
            "episode_return": (float(totals.returns.mean(2)[counted].sum()), count),
            "episode_length": (float(totals.lengths[counted].sum()), count),
        } | {f"info/{key}": (total, counts[key]) for key, total in sums.items()}
    return tallies


def _summary(totals: Totals, infos: Infos, counted: Tensor, agents: slice | list[int]) -> EpisodeSummary:
    places = counted.flatten().nonzero().squeeze(1)
    recent = places[-RECENT_EPISODES:]
    returns = totals.returns.flatten(0, 1)[recent][:, agents].mean(1).tolist()
    lengths = totals.lengths.flatten()[recent].long().tolist()
    return EpisodeSummary(len(places), returns, lengths, *infos.sums(counted))
