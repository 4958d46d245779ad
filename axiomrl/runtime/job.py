"""Joins a run's algorithms and its checkpoints."""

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
from axiomrl.errors import SettingsError
from axiomrl.learner.pbt import PBT, Population
from axiomrl.learner.self_play import SelfPlay
from axiomrl.learner.trainer import Trainer
from axiomrl.models.conversion import converted
from axiomrl.models.heads.explorers import BoundedHead
from axiomrl.models.policy import Policy
from axiomrl.models.prototypes import keeping_prototypes
from axiomrl.models.transfer import lend_parts, lending_role, reopen_exploration
from axiomrl.models.value_scales import ReturnNormalizer, RewardUnit
from axiomrl.models.weights import load_weights
from axiomrl.replay.store import Replay
from axiomrl.shared.counters import Counters
from axiomrl.shared.weights import Opponents
from axiomrl.storage.changes import Change, task_began
from axiomrl.storage.checkpoints import Checkpoint, Checkpoints
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.storage.trust import signatures_of
from axiomrl.usercode.loading import Sources, version
from axiomrl.usercode.snapshot import NETWORK, RunCode
from axiomrl.usercode.stored import building_from

SEED_STRIDE = 1_000_003  # between a run's policies, so that none starts as one of the next seed's does


def new_policy(
    network: type[Policy] | None,
    layout: Layout,
    settings: Config,
    seed: int = 0,
    code: dict[str, Sources] | None = None,
) -> Policy:
    """Makes a policy whose first weights depend on the seed alone. With no `network`, it is the algorithm's.

    `code` is a run's copy of its network's files, in place of the one that this start goes by.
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
    """Makes a run's policies and trainer, and saves them."""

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
        """The state of a new run. Each member of it takes the weights of the best member of `origin`."""
        lender = origin.of_member() if origin else None
        algorithms = []
        for index in range(len(self.policy_map.names)):
            policy = self._lent_policy(index, lender) if lender else self.make_policy(index)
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
        if counters.steps <= task_began(self.changes):  # or the former task's returns would stand in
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
            with apart(self._seed(index) + 1):  # every learner needs the same, if a resume adds a network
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
        """Writes them once for each start, since the user may edit config.yaml, and the code each time."""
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

    def _lent_policy(self, index: int, lender: Checkpoint) -> Policy:
        policy = self.make_policy(index)
        own = index % len(self.policy_map.roles)
        if (role := lending_role(lender.policy_map, self.policy_map, own)) is None:
            raise SettingsError(
                f"--init-from has the policies {', '.join(lender.policy_map.roles)}, and none is plainly "
                f"that of {self.policy_map.names[index]}; give agents those names with --policies and "
                "--init-parts all"
            )
        weights = lender.algorithms[role]["policy"]
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("task_scales.")}
        if self.config.init_parts:
            lend_parts(
                policy, weights, lender.policy_map.layouts[role], lender.config, self.config.init_parts
            )
        elif lender.algorithms[role]["kind"] != policy.kind:
            load_weights(policy, converted(policy, lender.algorithms[role], lender.config.std_speed))
        else:
            load_weights(policy, weights)
        if self.config.actor_warmup and isinstance(policy.head, BoundedHead):
            policy.head.exploration.zero_()
        # The new rewards set the scale. The values are kept, unless only one of the runs scales its tasks.
        keeps_values = bool(self.config.tasks) == bool(lender.config.tasks)
        for scale in policy.modules():
            if isinstance(scale, ReturnNormalizer | RewardUnit):
                scale.count.clamp_(max=int(keeps_values))
        if self.config.reopen_exploration:
            reopen_exploration(policy, self.make_policy(index))
        return policy

    @cached_property
    def _written(self) -> set[Path]:
        return set()

    def _seed(self, index: int) -> int:
        return self.config.seed + SEED_STRIDE * index


def member_device(device: str, member: int) -> str:
    """Members take the GPUs in turn, unless one is named."""
    return f"cuda:{member % torch.cuda.device_count()}" if device == "cuda" else device
