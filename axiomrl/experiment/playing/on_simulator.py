"""Plays a run's policies on a batched simulator that is built for that, once."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import Episode, close_quietly
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.spec import start_simulator
from axiomrl.errors import SettingsError
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.sampling.global_random import seed_globals
from axiomrl.simulator.acting import Acting
from axiomrl.simulator.calls import Calls
from axiomrl.simulator.playing import play_episodes
from axiomrl.simulator.rollouts import Meters, Rollouts
from axiomrl.simulator.torch_state import adopt_torch_state
from axiomrl.sources.simulator import simulator_device
from axiomrl.storage.checkpoints import Checkpoint


def evaluate_on_simulator(
    checkpoint: Checkpoint,
    config: Config,
    maker: EnvMaker,
    envs: int,
    episodes: int,
    stochastic: bool,
    seed: int,
    watch: Callable[[Any], object],
    has_opponent: bool,
) -> list[Episode]:
    """As `evaluate`, with that many envs. There are no episodes if the env turns out to give no tensors."""
    device = simulator_device(config.device)
    if device != "cpu" and torch.device(device).index >= torch.cuda.device_count():
        device = "cuda:0" if torch.cuda.is_available() else "cpu"  # it was trained on another machine
    seed_globals(seed)
    traits, env = start_simulator(maker, config.replace(seed=seed), envs, device)
    if env is None:
        return []
    adopt_torch_state()
    with ExitStack() as cleanup:
        cleanup.callback(close_quietly, env)
        if has_opponent:
            raise SettingsError(f"--opponent is for PettingZoo envs, but {config.env} is a batched simulator")
        policy_map = checkpoint.fitted(config.env, traits.policy_map)
        roles = list(policy_map.agents.values()) or [0]
        policies = [trained_policy(checkpoint, role).to(device) for role in range(len(policy_map.roles))]
        acting = Acting(policy_map, policies, envs * len(roles), greedy=not stochastic)
        assert traits.autoreset
        rollouts = Rollouts(env, traits.autoreset, acting, 1, Calls(), Meters(), maker.summed)

        def show() -> bool:
            watch(env)
            return False

        return play_episodes(rollouts, roles, episodes, seed, show)
