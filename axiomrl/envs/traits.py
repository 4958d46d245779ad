"""Makes an env to learn its spaces, its agents and how it resets."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from axiomrl.config.settings import Config
from axiomrl.envs.autoreset import autoreset_mode
from axiomrl.envs.batch import close_quietly
from axiomrl.envs.games import game_of, has_agents, with_global_state
from axiomrl.envs.layout import Layout
from axiomrl.envs.maker import EnvMaker
from axiomrl.envs.observations import text_parts
from axiomrl.envs.policy_map import PolicyMap
from axiomrl.envs.spaces import pick
from axiomrl.envs.tensors import is_tensor
from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)


class Traits(NamedTuple):
    """What is learned by making an env."""

    policy_map: PolicyMap
    autoreset: AutoresetMode | None = None  # of a vector env
    has_state: bool = False  # whether a central critic sees the env's state(), or all observations
    steps_tensors: bool = False


def start_simulator(maker: EnvMaker, config: Config, count: int, device: str) -> tuple[Traits, Any]:
    """Makes a vector env at its full size, since a simulator may be made only once.

    Returns its traits, and the env itself if it steps tensors. Any other is closed.
    """
    maker.load()
    with _explaining_arguments(maker):
        env = maker.simulator(count, config.seed % 2**30, device)
    with ExitStack() as cleanup:
        cleanup.callback(close_quietly, env)
        traits = traits_of(env, maker, config)
        if not traits.steps_tensors:
            return traits, None
        cleanup.pop_all()
    return traits, env


def inspect_one(maker: EnvMaker, config: Config) -> Traits:
    maker.load()
    with _explaining_arguments(maker):
        env: Any = maker.vector(1, seed=0, threads=1) if maker.native else maker.single()
    try:
        return traits_of(env, maker, config)
    finally:
        close_quietly(env)


@contextmanager
def _explaining_arguments(maker: EnvMaker) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if "keyword argument" in str(error) or "required positional argument" in str(error):
            raise SettingsError(f"cannot make {maker.family.name}: {error}\nCheck --env-kwargs.") from error
        raise


def traits_of(env: Any, maker: EnvMaker, config: Config) -> Traits:
    """Resets the env."""
    name, central_critic = maker.family.name, config.critic == "central"
    if has_agents(env):
        layouts, has_state = game_of(env).layouts(central_critic)
        return Traits(PolicyMap.of(layouts, config.policies), has_state=has_state)
    observations, actions = spaces_of(env, maker.native)
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)):
        raise SettingsError(f"{name}'s reset() must return (observation, info), as Gymnasium's does")
    layout = Layout.of(observations, actions, first[1])
    if skipped := text_parts(observations):
        log.info("Skipping text in the observation: %s.", ", ".join(skipped))
    if not maker.native:
        return Traits(PolicyMap.single(layout))
    mode = autoreset_mode(env, config.autoreset, name)
    steps_tensors = is_tensor(pick(first[0], layout.observations[0].path))
    if not (steps_tensors and (agents := batched_agents(env))):
        return Traits(PolicyMap.single(layout), mode, steps_tensors=steps_tensors)
    layouts = {
        agent: Layout.of(pick(observations, (agent,)), pick(actions, (agent,)), {}) for agent in agents
    }
    layouts = with_global_state(layouts, observations) if central_critic else layouts
    return Traits(PolicyMap.of(layouts, config.policies), mode, steps_tensors=True)


def batched_agents(env: Any) -> list[str]:
    """Those of a simulator with many, whose spaces, observations, actions and rewards are dicts by agent."""
    return list(getattr(getattr(env, "unwrapped", env), "batched_agents", ()))


def spaces_of(env: Any, native: bool) -> tuple[gym.Space, gym.Space]:
    """The observation and action space of one env."""
    names = [f"{'single_' if native else ''}{kind}_space" for kind in ("observation", "action")]
    for name in names:
        if not isinstance(getattr(env, name, None), gym.Space):
            raise SettingsError(
                f"--env must make a Gymnasium or PettingZoo env, but {type(env).__name__} has no "
                f"Gymnasium {name}"
            )
    return getattr(env, names[0]), getattr(env, names[1])
