"""Makes a run's policies and algorithms, restores them from a checkpoint, and saves them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from axiomrl.algorithms import Offline
from axiomrl.algorithms.parts.base import Algorithm, find_algorithm
from axiomrl.config.files import lasting_settings
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config
from axiomrl.device.threads import torch_threads
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.pbt import PBT, Population
from axiomrl.learner.self_play import SelfPlay
from axiomrl.learner.trainer import Trainer
from axiomrl.models.policy import Policy
from axiomrl.models.prototypes import keeping_prototypes
from axiomrl.replay.store import Replay
from axiomrl.runtime.warm_start import warm_policy
from axiomrl.shared.counters import Counters
from axiomrl.shared.weights import Opponents
from axiomrl.storage.changes import Change, task_began
from axiomrl.storage.checkpoints import Checkpoint, Checkpoints
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.storage.trust import signatures_of
from axiomrl.usercode.loading import Sources, version
from axiomrl.usercode.snapshot import NETWORK, RunCode
from axiomrl.usercode.stored import building_from

SEED_STRIDE = 1_000_003  # between the seeds of a run's policies, so that no run with a nearby seed shares one


def new_policy(
    network: type[Policy] | None,
    layout: Layout,
    settings: Config,
    seed: int = 0,
    code: dict[str, Sources] | None = None,
) -> Policy:
    """Makes a policy whose first weights depend on the seed alone. With no `network`, it is the algorithm's.

    `code` is a stored run's copy of its network's files. By default, it is the copy that this start uses.
    """
    code = version().network if code is None else code
    with apart(seed), building_from(code), keeping_prototypes():
        if network is None or NETWORK in code:
            network = find_algorithm(settings.algo).network_for(layout)
        return network(layout, settings)


@contextmanager
def apart(seed: int) -> Iterator[None]:
    """Runs a block on one thread and from that seed, and leaves no trace on the caller's random state."""
    # Orthogonal initialisation rounds differently on more threads.
    with torch_threads(1), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class TrainingJob:
    """What a learner needs to know of its run. The runner makes it, and sends it to each process."""

    config: Config
    policy_map: PolicyMap
    folder: RunFolder
    changes: tuple[Change, ...] = ()
    fingerprints: dict[str, str] = field(default_factory=dict)
    code: RunCode = field(default_factory=RunCode)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    @property
    def algorithm(self) -> type[Algorithm]:
        return find_algorithm(self.config.algo)

    def make_policy(self, index: int = 0) -> Policy:
        layout = self.policy_map.layouts[index]
        policy = new_policy(self.algorithm.network_for(layout), layout, self.config, self._seed(index))
        if self.config.precision == "bf16":
            policy.use_bf16()
        return policy

    def first_checkpoint(self, origin: Checkpoint | None, dataset: Replay | None) -> Checkpoint:
        """Returns a new run's state. With an `origin`, all policies start from that run's best member."""
        best_member = origin.of_member() if origin else None
        algorithms = []
        for index in range(len(self.policy_map.names)):
            if best_member:
                policy = warm_policy(self.make_policy, index, self.policy_map, self.config, best_member)
            else:
                policy = self.make_policy(index)
            with apart(self._seed(index) + 1):
                algorithm = self.algorithm(policy, self.config)
            if dataset and isinstance(algorithm, Offline):
                algorithm.dataset = dataset
                algorithm.survey()
            algorithms.append(algorithm.state_dict())
        state = asdict(Population.drawn(self.config)) if self.policy_map.members > 1 else {}
        return self._checkpoint(Counters(), algorithms, state)

    def restore(self, config: Config, opponents: Opponents | None) -> tuple[Trainer, Counters]:
        """Builds the trainer from the newest whole checkpoint. `config` is the run's, as it is placed now."""
        checkpoint = self.checkpoints.newest(set_damaged_aside=True)
        population, counters = checkpoint.population, checkpoint.counters
        if counters.steps <= task_began(self.changes):  # the task has changed, so its old returns must go
            counters.episodes.metrics = {}
            for former in population.members if population else ():
                former.score = None
        algorithms = []
        for index, state in enumerate(checkpoint.algorithms):
            member = index // len(self.policy_map.roles)
            settings = config.replace(**population.members[member].settings) if population else config
            is_spread = population and not config.simulator
            device = member_device(config.device, member) if is_spread else config.device
            policy = self.make_policy(index).to(device)
            with apart(self._seed(index) + 1):  # all learners must agree on any network that is new
                algorithms.append(self.algorithm(policy, settings))
            algorithms[-1].load_state_dict(state)
        if population:
            return PBT(self.policy_map, algorithms, population, config), counters
        if opponents:
            trainer = SelfPlay(self.policy_map, algorithms, opponents, config, checkpoint.trainer, counters)
            return trainer, counters
        return Trainer(self.policy_map, algorithms), counters

    def save(self, trainer: Trainer, counters: Counters, envs: list[bytes]) -> None:
        """Writes a checkpoint, and the files that go with one."""
        states = [algorithm.state_dict() for algorithm in trainer.algorithms]
        checkpoint = replace(self._checkpoint(counters, states, trainer.state_dict()), envs=envs)
        self.save_settings()
        self.checkpoints.save(checkpoint)
        if population := checkpoint.population:
            record = json.dumps(population.record(self.config.population_metric), indent=1)
            write_atomically(self.folder.population, record.encode() + b"\n")

    def save_settings(self) -> None:
        """Writes config.yaml once per start, since the user may edit it, and the run's code every time."""
        if self.folder.config not in self._written or not self.folder.config.exists():
            write_atomically(self.folder.config, as_yaml(lasting_settings(self.config)).encode())
            if self.changes or self.folder.changes.exists():
                self.folder.rewrite_lines(self.folder.changes, [dict(change) for change in self.changes])
            self._written.add(self.folder.config)
        snapshot = self.code.snapshot()  # which grows if an env imports a file only in a step
        self.folder.keep_code(snapshot, self.code.provenance(snapshot, self.fingerprints))

    def _checkpoint(self, counters: Counters, states: list[Any], trainer: dict[str, Any]) -> Checkpoint:
        code = self.code.snapshot().kept
        record = self.changes, self.fingerprints, code, signatures_of(self.config, code)
        return Checkpoint(self.config, self.policy_map, counters, states, trainer, *record)

    @cached_property
    def _written(self) -> set[Path]:
        return set()

    def _seed(self, index: int) -> int:
        return self.config.seed + SEED_STRIDE * index


def member_device(device: str, member: int) -> str:
    """Spreads a population's members over the GPUs, unless the device names one GPU."""
    return f"cuda:{member % torch.cuda.device_count()}" if device == "cuda" else device
