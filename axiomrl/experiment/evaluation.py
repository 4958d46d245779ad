"""Plays whole episodes with a trained policy."""

from collections.abc import Callable
from contextlib import closing
from statistics import fmean, pstdev

import numpy as np
import torch

from axiomrl.config.settings import Config
from axiomrl.engine.global_random import seed_globals
from axiomrl.engine.messages import Fault
from axiomrl.envs.batch import EnvBatch, Episode
from axiomrl.envs.source import EnvSource
from axiomrl.errors import RunError
from axiomrl.experiment.agent import trained_policy
from axiomrl.experiment.checkpoints import Checkpoint

MOST_ENVS = 16
LONGEST_EPISODE = 200_000


def on_evaluation_env(config: Config) -> Config:
    """Wrappers are made for one kind of env, so only without them is the kind chosen afresh."""
    return config.replace(
        env=config.eval_env or config.env,
        env_kwargs=config.env_kwargs | config.eval_env_kwargs,
        vectorize=config.vectorize if config.wrappers or not config.eval_env else "auto",
    )


def summed_up(played: list[Episode], checkpoint: Checkpoint) -> dict[str, float]:
    returns = [episode.episode_return for episode in played]
    return {
        "mean_return": fmean(returns),
        "std_return": pstdev(returns),
        "episodes": len(played),
        "mean_length": fmean(episode.length for episode in played),
        "steps": checkpoint.tally.steps,
        "seconds": checkpoint.tally.seconds,
    }


def evaluate(
    checkpoint: Checkpoint,
    episodes: int,
    stochastic: bool = False,
    seed: int = 0,
    watch: Callable[[EnvBatch], object] = id,
    source: EnvSource | None = None,
    most_envs: int = MOST_ENVS,
) -> list[Episode]:
    """Each env has its quota of episodes beforehand: taking the first to end would favour short ones.

    `watch` is called whenever the envs have new observations.
    """
    policy, source = trained_policy(checkpoint), source or EnvSource.probe(checkpoint.config)
    checkpoint.check_fits(checkpoint.config.env, source.layout)
    seed_globals(seed)
    count = min(episodes, most_envs)
    quotas = [len(range(env, episodes, count)) for env in range(count)]
    arrays = source.layout.empty_rows(count * source.columns_per_env)
    rows = {name: torch.from_numpy(array) for name, array in arrays.items()}
    rows["state"] = torch.zeros(count * source.columns_per_env, policy.state_size)
    noise = torch.Generator().manual_seed(seed)

    played: list[Episode] = []
    with closing(source.batch(range(count), np.random.default_rng(seed))) as envs:
        final, steps_since_episode = envs.reset(arrays), 0
        watch(envs)
        while len(played) < episodes:
            if (steps_since_episode := steps_since_episode + 1) > LONGEST_EPISODE:
                raise RunError(f"an episode has lasted {LONGEST_EPISODE:,} steps; give the env a time limit")
            rows["final"] = torch.from_numpy(np.isin(range(len(rows["state"])), final))
            action, _, state = policy.act(rows, noise, greedy=not stochastic)
            if state is not None:
                rows["state"] = state
            outcome = envs.step(action.numpy(), arrays)
            for broken in outcome.faults:
                fault = Fault.of(f"the env failed at its step {broken.step}", broken.error)
                raise RunError(f"{fault.cause}\n{fault.trace}")
            watch(envs)
            final = outcome.final
            for episode in outcome.episodes:
                if quotas[episode.env]:
                    quotas[episode.env] -= 1
                    played.append(episode)
                    steps_since_episode = 0
    return played
