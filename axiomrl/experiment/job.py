"""Joins a run's algorithms and checkpoints into what the engine asks for."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import torch

from axiomrl.algorithms import Offline, OffPolicy
from axiomrl.algorithms.parts.base import Algorithm, find_algorithm
from axiomrl.buffers.replay import Replay
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.tally import Tally
from axiomrl.envs.layout import Layout
from axiomrl.envs.roster import Roster
from axiomrl.experiment.policies.league import League
from axiomrl.experiment.policies.lineup import Lineup
from axiomrl.experiment.policies.population import Breeder, Population
from axiomrl.experiment.storage.checkpoints import Checkpoint, Checkpoints
from axiomrl.experiment.storage.folder import RunFolder, write_atomically
from axiomrl.experiment.storage.replay_files import load_replay, save_replay
from axiomrl.models.policy import Policy

log = logging.getLogger(__name__)

SEED_STRIDE = 1_000_003  # between a run's policies, so that none starts as one of the next seed's does


def new_policy(network: type[Policy], layout: Layout, settings: ModelSettings, seed: int = 0) -> Policy:
    with _seeded(seed):
        return network(layout, settings)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """What is built here is the same for the same seed, and leaves no trace on the caller's random state."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # orthogonal initialisation rounds differently with more
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class TrainingJob:
    config: Config
    roster: Roster
    folder: RunFolder
    dataset: Replay | None = None

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    def make_policy(self, index: int = 0) -> Policy:
        network = find_algorithm(self.config.algo).network
        policy = new_policy(network, self.roster.layouts[index], self.config, self._seed(index))
        if self.config.precision == "bf16":
            policy.use_bf16()
        return policy

    def first_checkpoint(self, origin: Checkpoint | None) -> Checkpoint:
        """`origin` lends each member the weights of its best one."""
        algorithms, lent = [], origin.of_member().algorithms if origin else []
        for index in range(len(self.roster.names)):
            policy = self.make_policy(index)
            if lent:
                policy.load_state_dict(lent[index % len(lent)]["policy"])
            with _seeded(self._seed(index) + 1):
                algorithm = self._algorithm(policy, self.config)
            if isinstance(algorithm, Offline):
                algorithm.survey()
            algorithms.append(algorithm.state_dict())
        coach = asdict(Population.drawn(self.config)) if self.roster.members > 1 else {}
        return Checkpoint(self.config, self.roster, Tally(), algorithms, coach)

    def restore(self, pipeline: Pipeline) -> Lineup:
        checkpoint, config = self.checkpoints.newest(set_damaged_aside=True), self.config
        population, algorithms = checkpoint.population, []
        for index, state in enumerate(checkpoint.algorithms):
            member = index // len(self.roster.roles)
            settings = config.replace(**population.members[member].settings) if population else config
            device = member_device(config.device, member) if population else config.device
            algorithms.append(self._algorithm(self.make_policy(index).to(device), settings))
            algorithms[-1].load_state_dict(state)
        for algorithm, folder in self._replays(algorithms):
            if config.save_replay:
                load_replay(algorithm.replay, folder)
            if checkpoint.tally.steps and not algorithm.replay.steps:
                log.warning("The replay is filled afresh; --save-replay would have kept it.")
        lineup = Lineup(self.roster, algorithms, checkpoint.tally, self._save)
        if population:
            lineup.coach = Breeder(lineup, population, config)
        elif pipeline.opponents:
            lineup.coach = League(lineup, pipeline.opponents, config, checkpoint.coach)
        return lineup

    def _algorithm(self, policy: Policy, settings: Config) -> Algorithm:
        algorithm = find_algorithm(self.config.algo)(policy, settings)
        if self.dataset and isinstance(algorithm, Offline):
            algorithm.replay = self.dataset
        return algorithm

    def _save(self, lineup: Lineup) -> None:
        states, coach = [each.state_dict() for each in lineup.algorithms], lineup.coach
        checkpoint = Checkpoint(
            self.config, self.roster, lineup.tally, states, coach.state_dict() if coach else {}
        )
        self.checkpoints.save(checkpoint)
        if population := checkpoint.population:
            record = json.dumps(population.record(self.config.population_metric), indent=1)
            write_atomically(self.folder.population, record.encode() + b"\n")
        for algorithm, folder in self._replays(lineup.algorithms) if self.config.save_replay else ():
            save_replay(algorithm.replay, folder)

    def _replays(self, algorithms: list[Algorithm]) -> list[tuple[OffPolicy, Path]]:
        return [
            (each, self.folder.replay / str(at))
            for at, each in enumerate(algorithms)
            if isinstance(each, OffPolicy)
        ]

    def _seed(self, index: int) -> int:
        return self.config.seed + SEED_STRIDE * index


def member_device(device: str, member: int) -> str:
    """Members take the GPUs in turn, unless one is named."""
    return f"cuda:{member % torch.cuda.device_count()}" if device == "cuda" else device
