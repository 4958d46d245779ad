"""Plays whole episodes with a trained policy."""

from contextlib import closing

import numpy as np
import torch

from axiomrl.engine.global_random import seed_globals
from axiomrl.engine.messages import Fault
from axiomrl.envs.batch import Episode
from axiomrl.envs.source import EnvSource
from axiomrl.errors import RunError
from axiomrl.experiment.agent import trained_policy
from axiomrl.experiment.checkpoints import Checkpoint

MOST_ENVS = 16


def evaluate(checkpoint: Checkpoint, episodes: int, stochastic: bool = False, seed: int = 0) -> list[Episode]:
    """Each env has its quota of episodes beforehand: taking the first to end would favour short ones."""
    policy, source = trained_policy(checkpoint), EnvSource.probe(checkpoint.config)
    checkpoint.check_fits(checkpoint.config.env, source.layout)
    seed_globals(seed)
    count = min(episodes, MOST_ENVS)
    quotas = [len(range(env, episodes, count)) for env in range(count)]
    arrays = source.layout.empty_rows(count * source.columns_per_env)
    rows = {name: torch.from_numpy(array) for name, array in arrays.items()}
    rows["state"] = torch.zeros(count * source.columns_per_env, policy.state_size)
    noise = torch.Generator().manual_seed(seed)

    played: list[Episode] = []
    with closing(source.batch(range(count), np.random.default_rng(seed))) as envs:
        final = envs.reset(arrays)
        while len(played) < episodes:
            rows["final"] = torch.from_numpy(np.isin(range(len(rows["state"])), final))
            action, _, state = policy.act(rows, noise, greedy=not stochastic)
            if state is not None:
                rows["state"] = state
            outcome = envs.step(action.numpy(), arrays)
            for broken in outcome.faults:
                fault = Fault.of(f"the env failed at its step {broken.step}", broken.error)
                raise RunError(f"{fault.cause}\n{fault.trace}")
            final = outcome.final
            for episode in outcome.episodes:
                if quotas[episode.env]:
                    quotas[episode.env] -= 1
                    played.append(episode)
    return played
