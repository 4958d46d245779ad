"""Draws places in proportion to their priorities, through a tree of sums."""

import numpy as np

BRANCHES = 32  # a wide tree is shallow, and each level costs a few NumPy calls


class Priorities:
    def __init__(self, capacity: int) -> None:
        self._levels = [np.zeros((-(-capacity // BRANCHES), BRANCHES))]  # the leaves first
        while len(self._levels[-1]) > 1:
            self._levels.append(np.zeros((-(-len(self._levels[-1]) // BRANCHES), BRANCHES)))

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return self._levels[0].take(places)

    def __setitem__(self, places: np.ndarray, values: np.ndarray | float) -> None:
        for level in self._levels:
            level.put(places, values)
            places = np.unique(places // BRANCHES)
            values = level[places].sum(1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        places = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[places].cumsum(1)
            # Above 0 and at most the total, so that it never falls on a branch with no weight.
            thresholds = (1 - rng.random((count, 1))) * sums[:, -1:]
            places = places * BRANCHES + (sums < thresholds).sum(1)
        return places
