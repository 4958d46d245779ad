"""The latest state of each group's envs, in shared memory, where it outlives the process that steps them."""

import pickle
from itertools import cycle, islice

import numpy as np

from axiomrl.errors import EnvError
from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock

GROUP_BYTES = 32_000_000  # which take memory only as far as they are written


class EnvStates:
    """`counts` are the env objects of each group. Each has one pickle.

    A group has one writer, which fills its two places in turn. So a kill leaves the latest state whole.
    """

    def __init__(self, counts: list[int]) -> None:
        self._counts = counts
        shape = (len(counts), 2, GROUP_BYTES)
        self._block = SharedBlock(
            {"versions": (shape[:1], "int64"), "sizes": (shape[:2], "int64"), "places": (shape, "uint8")}
        )

    def put(self, group: int, states: list[bytes]) -> None:
        if len(content := pickle.dumps(states)) > GROUP_BYTES:
            raise EnvError(
                f"the env's state_dict() takes {len(content):,} bytes for a group, and {GROUP_BYTES:,} is "
                "the most that a checkpoint keeps; leave out what a new episode does not need"
            )
        version = self._block["versions"][group] + 1
        self._block["places"][group, version % 2, : len(content)] = np.frombuffer(content, np.uint8)
        self._block["sizes"][group, version % 2] = len(content)
        memory_fence()
        self._block["versions"][group] = version
        memory_fence()

    def get(self, group: int) -> list[bytes]:
        """Is empty before the first `put`."""
        while version := self._block["versions"][group]:
            memory_fence()
            size = self._block["sizes"][group, version % 2]
            content = self._block["places"][group, version % 2, :size].tobytes()
            memory_fence()
            if self._block["versions"][group] == version:
                return pickle.loads(content)
        return []

    def all(self) -> list[bytes]:
        return [state for group in range(len(self._counts)) for state in self.get(group)]

    def deal_out(self, states: list[bytes]) -> None:
        """Gives each env one of a checkpoint's states, which repeat if the run now has more envs.

        A group with no envs, as Ray's gateway has, keeps all the states for the nodes.
        """
        endless = cycle(states)
        for group, count in enumerate(self._counts):
            self.put(group, list(islice(endless, count or len(states))))
