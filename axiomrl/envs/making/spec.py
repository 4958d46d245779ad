"""Makes an env to learn its spaces, its agents and how it resets."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import psutil
from gymnasium.vector import AutoresetMode

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import close_quietly
from axiomrl.envs.adapters.pettingzoo import game_of, has_agents, with_global_state
from axiomrl.envs.adapters.vector import autoreset_mode
from axiomrl.envs.checks.warnings import RUNNING_STATISTICS, warnings_about, wrapper_with_statistics
from axiomrl.envs.making.attributes import layers_of
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.state import has_own_state
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import is_tensor, pick
from axiomrl.envs.spaces.observations import MASK_KEY, text_parts
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

_starts_threads: dict[str, bool] = {}  # by the env's name, since only a first import shows it


@dataclass(frozen=True)
class EnvSpec:
    policy_map: PolicyMap
    autoreset: AutoresetMode | None = None  # of a vector env
    has_state: bool = False  # whether a central critic sees the env's state(), or all observations
    is_simulator: bool = False  # whether it gives tensors, so that the learner steps it, and not workers
    starts_threads: bool = False  # as it is imported, which a fork would leave behind
    has_own_state: bool = False  # such as a curriculum, which checkpoints keep
    has_goals: bool = False  # whether it has compute_reward
    critic_groups: tuple[str, ...] = ()  # the keys of a simulator's observation that no actor may see


def open_env(
    maker: EnvMaker, config: Config, count: int = 1, device: str | None = None
) -> tuple[EnvSpec, Any]:
    """Makes an env and resets it. Returns its spec, and the env.

    With a `device` it is a vector env of the full `count`, since a simulator may be made only once.
    """
    starts_threads = load_counting_threads(maker)
    try:
        if device:
            env: Any = maker.simulator(count, config.seed % 2**30, device)
        else:
            env = maker.vector(1, seed=0, threads=1) if maker.native else maker.single()
    except TypeError as error:
        if "keyword argument" in str(error) or "required positional argument" in str(error):
            raise SettingsError(f"cannot make {maker.family.name}: {error}\nCheck --env-kwargs.") from error
        raise
    try:
        spec = _spec_of(env, maker, config)
    except BaseException:
        close_quietly(env)
        raise
    return replace(
        spec,
        policy_map=spec.policy_map.stacked(config.history),
        starts_threads=starts_threads,
        has_own_state=has_own_state(env),
        has_goals=any("compute_reward" in dir(layer) for layer in layers_of(env)),
        critic_groups=_critic_groups(env, spec.policy_map) if spec.is_simulator else (),
    ), env


def inspect_one(maker: EnvMaker, config: Config) -> EnvSpec:
    spec, env = open_env(maker, config)
    close_quietly(env)
    return spec


def load_counting_threads(maker: EnvMaker) -> bool:
    """Imports the env, and returns whether that has started a thread, as a product in torch or JAX does."""
    if maker.family.path not in _starts_threads:
        before = psutil.Process().num_threads()
        maker.load()
        _starts_threads[maker.family.path] = psutil.Process().num_threads() > before
    maker.load()
    return _starts_threads[maker.family.path]


def _critic_groups(env: Any, policy_map: PolicyMap) -> tuple[str, ...]:
    """The groups that the env declares, or else `critic`, if it stands beside `policy` or `actor`."""
    groups = set.intersection(
        *({part.path[0] for part in layout.own_parts if part.path} for layout in policy_map.layouts)
    )
    declared = getattr(getattr(env, "unwrapped", env), "critic_groups", None)
    usual = ["critic"] if groups & {"policy", "actor"} else []
    # A wrapper may have dropped some.
    return tuple(group for group in (usual if declared is None else declared) if group in groups)


def _spec_of(env: Any, maker: EnvMaker, config: Config) -> EnvSpec:
    name = maker.family.name
    central_critic = config.critic == "central"
    if wrapper := wrapper_with_statistics(env):
        log.warning("%s", RUNNING_STATISTICS.format(wrapper))
    if has_agents(env):
        if config.lockstep and hasattr(env, "agent_iter"):
            raise SettingsError(
                f"--algo qmix and --lockstep need agents that move at once, but those of {name} take turns"
            )
        game = game_of(env, maker.agent_order)
        layouts, has_state, shown = game.layouts(central_critic)
        for agent, observation, info, *_ in shown[:1]:
            _warn(env, layouts[str(game.agents[agent])], observation, info)
        return EnvSpec(PolicyMap.of(layouts, config.policies), has_state=has_state)
    observations, actions = spaces_of(env, maker.native)
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)):
        raise SettingsError(f"{name}'s reset() must return (observation, info), as Gymnasium's does")
    layout = Layout.of(observations, actions, first[1])
    if not batched_agents(env):
        _warn(env, layout, *first)
    if skipped := text_parts(observations):
        log.info("Skipping text in the observation: %s.", ", ".join(skipped))
    if not maker.native:
        return EnvSpec(PolicyMap.single(layout))
    mode = autoreset_mode(env, config.autoreset, name)
    steps_tensors = is_tensor(pick(first[0], layout.observations[0].path))
    agents = batched_agents(env)
    agents = list(maker.agent_order) if set(agents) == set(maker.agent_order) else agents
    if not (steps_tensors and agents):
        return EnvSpec(PolicyMap.single(layout), mode, is_simulator=steps_tensors)
    layouts = {
        agent: Layout.of(pick(observations, (agent,)), pick(actions, (agent,)), agent_info(first[1], agent))
        for agent in agents
    }
    layouts = with_global_state(layouts, observations) if central_critic else layouts
    return EnvSpec(PolicyMap.of(layouts, config.policies), mode, is_simulator=True)


def _warn(env: Any, layout: Layout, observation: Any, info: Mapping[str, Any]) -> None:
    with suppress(LookupError, TypeError):  # a missing part is named as the env is first stepped
        for warning in warnings_about(env, layout, observation, info):
            log.warning("%s", warning)


def agent_info(info: Mapping[str, Any], agent: str) -> Mapping[str, Any]:
    """A simulator's info for one of its agents, whose mask may lie under either key first."""
    masks = info.get(MASK_KEY)
    return {MASK_KEY: masks[agent]} if isinstance(masks, Mapping) and agent in masks else info.get(agent, {})


def batched_agents(env: Any) -> list[str]:
    """The agents of a simulator whose spaces, observations, actions and rewards are dicts by agent."""
    return list(getattr(getattr(env, "unwrapped", env), "batched_agents", ()))


def spaces_of(env: Any, native: bool) -> tuple[gym.Space, gym.Space]:
    names = [f"{'single_' if native else ''}{kind}_space" for kind in ("observation", "action")]
    for name in names:
        if not isinstance(getattr(env, name, None), gym.Space):
            raise SettingsError(
                f"--env must make a Gymnasium or PettingZoo env, but {type(env).__name__} has no "
                f"Gymnasium {name}"
            )
    return getattr(env, names[0]), getattr(env, names[1])
