"""Joins a run's algorithms and checkpoints into what the engine asks for."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property

import torch

from axiomrl.algorithms import find_algorithm
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.engine.pipeline import Pipeline
from axiomrl.engine.tally import Tally
from axiomrl.envs.layout import Layout
from axiomrl.envs.roster import Roster
from axiomrl.experiment.checkpoints import Checkpoint, Checkpoints
from axiomrl.experiment.folder import RunFolder, write_atomically
from axiomrl.experiment.league import League
from axiomrl.experiment.lineup import Lineup
from axiomrl.experiment.population import Breeder, Population
from axiomrl.models.policy import Policy

SEED_STRIDE = 1_000_003  # between a run's policies, so that none starts as one of the next seed's does


def new_policy(layout: Layout, settings: ModelSettings, seed: int = 0) -> Policy:
    """The same for the same seed, and with no trace on the caller's random state."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # orthogonal initialisation rounds differently with more
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return Policy(layout, settings)
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class TrainingJob:
    config: Config
    roster: Roster
    folder: RunFolder

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    def make_policy(self, index: int = 0) -> Policy:
        policy = new_policy(self.roster.layouts[index], self.config, self.config.seed + SEED_STRIDE * index)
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
            algorithms.append(find_algorithm(self.config.algo)(policy, self.config).state_dict())
        coach = asdict(Population.drawn(self.config)) if self.roster.members > 1 else {}
        return Checkpoint(self.config, self.roster, Tally(), algorithms, coach)

    def restore(self, pipeline: Pipeline) -> Lineup:
        checkpoint, config = self.checkpoints.newest(set_damaged_aside=True), self.config
        population, algorithms = checkpoint.population, []
        for index, state in enumerate(checkpoint.algorithms):
            member = index // len(self.roster.roles)
            settings = config.replace(**population.members[member].settings) if population else config
            policy = self.make_policy(index).to(
                member_device(config.device, member) if population else config.device
            )
            algorithms.append(find_algorithm(config.algo)(policy, settings))
            algorithms[-1].load_state_dict(state)
        lineup = Lineup(self.roster, algorithms, checkpoint.tally, self._save)
        if population:
            lineup.coach = Breeder(lineup, population, config)
        elif pipeline.opponents:
            lineup.coach = League(lineup, pipeline.opponents, config, checkpoint.coach)
        return lineup

    def _save(self, lineup: Lineup) -> None:
        states, coach = [each.state_dict() for each in lineup.algorithms], lineup.coach
        checkpoint = Checkpoint(
            self.config, self.roster, lineup.tally, states, coach.state_dict() if coach else {}
        )
        self.checkpoints.save(checkpoint)
        if population := checkpoint.population:
            record = json.dumps(population.record(self.config.population_metric), indent=1)
            write_atomically(self.folder.population, record.encode() + b"\n")


def member_device(device: str, member: int) -> str:
    """Members take the GPUs in turn, unless one is named."""
    return f"cuda:{member % torch.cuda.device_count()}" if device == "cuda" else device
