"""What to bootstrap from at a time-out whose final observation the simulator does not give."""

import logging
import math

import torch
from torch import Tensor

log = logging.getLogger(__name__)

DROPPING = (
    "The simulator gives no final observation at a time-out, so the last one that it did give is taken as "
    "final: values bootstrap from that, and the one step after it is not learned from."
)
KEEPING = (
    "The simulator gives no final observation at a time-out, but pays in a special way there. So that step "
    "is learned from, and bootstraps from the value of its own observation."
)


class TimeOuts:
    """Leaving such a step out gives the exact values of a time limit that is one step shorter.

    That would lose a reward that is paid only at the limit. Once one is seen, the steps are kept.
    """

    def __init__(self) -> None:
        self._lowest, self._highest = math.inf, -math.inf  # of the other steps' rewards
        self._notice = ""

    def may_drop(self, rewards: Tensor, is_unseen: Tensor) -> bool:
        """For rewards [T + 1, envs, agents], and flags [T, envs] of such time-outs. Says its choice once."""
        if self._notice == KEEPING:
            return False
        signed = torch.stack([rewards[:-1].amax(2), -rewards[:-1].amin(2)])
        tops = [torch.where(each, signed, -math.inf).amax((1, 2)) for each in (~is_unseen, is_unseen)]
        highest, negated, highest_there, negated_there = torch.cat(tops).tolist()
        self._lowest, self._highest = min(self._lowest, -negated), max(self._highest, highest)
        if highest_there == -math.inf:
            return True
        margin = self._highest - self._lowest
        is_special = (
            margin >= 0
            and not self._lowest - margin <= -negated_there <= highest_there <= self._highest + margin
        )
        if self._notice != (notice := KEEPING if is_special else DROPPING):
            log.info(notice)
            self._notice = notice
        return not is_special
