"""How a run's envs are shared out among workers, groups and slots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from axiomrl.config.settings import Config


@dataclass(frozen=True)
class Plan:
    """How a run's envs are split into groups, and those among the workers."""

    workers: tuple[range, ...]  # each worker's groups
    groups: tuple[range, ...]  # each group's envs
    widths: tuple[int, ...]  # the columns of each group
    batch_columns: int
    slots_per_group: int
    env_threads: int  # for a simulator that has threads of its own
    inferences: int  # worker w is served by number w % inferences
    stagings: int  # with two, the learner stages its next batch while it trains
    pinned: tuple[tuple[int, ...], ...]  # the CPUs of each worker, if there are enough

    @classmethod
    def of(
        cls,
        config: Config,
        columns_per_env: int,
        synchronous: bool,
        cpus: int,
        own_cpus: Sequence[int] = (),
        rows: int = 0,
        group_size: int = 0,
    ) -> "Plan":
        """Workers may be pinned to `own_cpus`. The learner takes `rows` at a time, by default a batch.

        With a `group_size`, every group has that many envs.
        """
        assert config.num_workers and config.batch_size, "the config must be resolved"
        # A second group gives a worker something to step while the first awaits its actions. With more
        # workers than CPUs, other workers fill that time. Two groups would also draw on the global random
        # state in an order that depends on timing.
        double = config.inference == "central" and config.num_workers <= cpus and not config.deterministic
        workers: list[range] = []
        groups: list[range] = []
        unit = group_size or config.population  # each group has equally many envs of each member
        for units in _split(range(config.num_envs // unit), config.num_workers):
            parts = _split(units, len(units) if group_size else min(len(units), 2 if double else 1))
            own = [range(part.start * unit, part.stop * unit) for part in parts]
            workers.append(range(len(groups), len(groups) + len(own)))
            groups += own
        trajectories = (rows or config.batch_size) // config.rollout
        central = config.inference == "central"
        inferences = (config.inference_workers or 1) if central else config.num_workers
        free = own_cpus[(config.learner_threads or 1) * config.learners + central * inferences :]
        pins = config.pin_cpus and not config.serial and len(free) >= config.num_workers
        shares = _split(range(len(free)), config.num_workers) if pins else []
        stages_ahead = config.device != "cpu" and config.learners == 1 and not (config.serial or synchronous)
        return cls(
            workers=tuple(workers),
            groups=tuple(groups),
            widths=tuple(len(envs) * columns_per_env for envs in groups),
            batch_columns=trajectories * columns_per_env,
            # The spare slot is all that makes a run asynchronous: it is filled while the others are learned.
            slots_per_group=math.ceil(trajectories / config.num_envs) + (not synchronous),
            env_threads=max(1, (len(free) if pins else cpus) // config.num_workers),
            inferences=inferences,
            stagings=2 if stages_ahead else 1,
            pinned=tuple(tuple(free[share.start : share.stop]) for share in shares),
        )

    def for_gateway(self) -> "Plan":
        """The plan for a Ray cluster. One gateway fills the slots, each with one message from a node."""
        width = math.gcd(self.batch_columns, sum(self.widths))
        # Nodes sample on while the learner works, so a spare slot would only add to the lag.
        slots = self.stagings * self.batch_columns // width
        return replace(
            self,
            workers=(range(1),),
            groups=(range(0),),
            widths=(width,),
            slots_per_group=slots,
            inferences=1,
        )

    def for_simulators(self, count: int) -> "Plan":
        """The plan for learners that step their own envs, and fill no slot. Each counts as a worker too."""
        nothing = (range(0),)
        return replace(
            self,
            workers=nothing * count,
            groups=nothing,
            widths=(1,),
            slots_per_group=1,
            inferences=count,
            stagings=1,
            pinned=(),
        )

    @property
    def batches_held(self) -> int:
        """How many batches all slots together hold."""
        return math.ceil(self.slots_per_group * sum(self.widths) / self.batch_columns)

    def groups_served_by(self, inference: int) -> list[int]:
        """The groups whose requests go to that inference."""
        return [group for groups in self.workers[inference :: self.inferences] for group in groups]

    @property
    def worker_of_group(self) -> list[int]:
        return [worker for worker, groups in enumerate(self.workers) for _ in groups]


def _split(items: range, count: int) -> list[range]:
    edges = [len(items) * index // count for index in range(count + 1)]
    return [items[start:stop] for start, stop in pairwise(edges)]
