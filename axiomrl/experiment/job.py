"""Joins an algorithm and a run's checkpoints into what the engine asks for."""

from dataclasses import dataclass

import torch

from axiomrl.algorithms import ActorCritic, find_algorithm
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.engine.job import Algorithm
from axiomrl.engine.tally import Tally
from axiomrl.envs.layout import Layout
from axiomrl.experiment.checkpoints import Checkpoint, Checkpoints
from axiomrl.models.policy import Policy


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
    layout: Layout
    checkpoints: Checkpoints

    def make_policy(self) -> Policy:
        policy = new_policy(self.layout, self.config, self.config.seed)
        if self.config.precision == "bf16":
            policy.use_bf16()
        return policy

    def make_algorithm(self, policy: Policy) -> ActorCritic:
        return find_algorithm(self.config.algo)(policy, self.config)

    def restore(self) -> tuple[Algorithm, Tally]:
        checkpoint = self.checkpoints.newest(set_damaged_aside=True)
        algorithm = self.make_algorithm(self.make_policy().to(self.config.device))
        algorithm.load_state_dict(checkpoint.algorithm)
        return algorithm, checkpoint.tally

    def save(self, algorithm: Algorithm, tally: Tally) -> None:
        self.checkpoints.save(Checkpoint(self.config, self.layout, tally, algorithm.state_dict()))
