"""Makes an env to learn its spaces, its agents and how it resets."""

import logging
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.autoreset import autoreset_mode, has_finite_horizon
from axiomrl.envs.adapters.batch import LISTED_INFO, OLD_GYM, close_quietly
from axiomrl.envs.adapters.pettingzoo import with_global_state
from axiomrl.envs.adapters.tuples import find_game
from axiomrl.envs.checks.masks import refuse_mask_doubts
from axiomrl.envs.checks.statistics import RUNNING_STATISTICS, wrapper_with_statistics
from axiomrl.envs.making.attributes import inner_envs, layers_of
from axiomrl.envs.making.maker import EnvMaker, IsVectorEnvError
from axiomrl.envs.making.state import has_own_state
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import as_numpy, is_tensor, pick, spell, under_key, values_in
from axiomrl.envs.spaces.observations import MASK_KEY, text_parts, widened_for
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

ACTOR_GROUPS = {"policy", "actor"}
WIDE_COUNT = 10_000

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
    critic_groups: tuple[str, ...] = ()  # the keys of the observation that no actor may see
    doubtful_groups: tuple[str, ...] = ()  # those of which only the user can say so
    finite_horizon: bool = False  # whether its time limit is a true end
    fixed_size: int = 0  # of a vector env that has so many envs, whatever it is asked for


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
    except IsVectorEnvError:
        if config.vectorize == "loop":
            raise
        return open_env(replace(maker, native=True), config, count)
    except TypeError as error:
        if "keyword argument" in str(error) or "required positional argument" in str(error):
            flags = "--tasks and --env-kwargs" if config.tasks else "--env-kwargs"
            raise SettingsError(f"cannot make {maker.family.name}: {error}\nCheck {flags}.") from error
        raise
    try:
        spec = _with_groups(_spec_of(env, maker, config), env)
    except BaseException:
        close_quietly(env)
        raise
    size = getattr(env, "num_envs", None)
    has_size = maker.native and isinstance(size, int | np.integer)
    is_fixed = has_size and (size != count or not maker.family.can_vectorize())
    return replace(
        spec,
        policy_map=spec.policy_map.stacked(config.history, config.last_action),
        starts_threads=starts_threads,
        has_own_state=has_own_state(env),
        has_goals=any("compute_reward" in dir(layer) for layer in layers_of(env)),
        finite_horizon=config.finite_horizon or any(map(has_finite_horizon, [env, *inner_envs(env)[:1]])),
        fixed_size=int(size or 0) if is_fixed else 0,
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


def _with_groups(spec: EnvSpec, env: Any) -> EnvSpec:
    """Beside a `policy` or `actor` group all others are privileged, unless the env lists its `critic_groups`.

    That is the convention of simulators, and of any env with a `critic` group. Any other is in doubt.
    """
    parts = (part for layout in spec.policy_map.layouts for part in layout.own_parts if part.is_read)
    groups = list(dict.fromkeys(str(part.path[0]) for part in parts if part.path))
    for layer in layers_of(env):
        if (declared := getattr(layer, "critic_groups", None)) is not None:
            # A wrapper may have dropped some.
            return replace(spec, critic_groups=tuple(group for group in declared if group in groups))
    if not ACTOR_GROUPS.intersection(groups):
        return spec
    masks = {layout.mask_key for layout in spec.policy_map.layouts}
    others = tuple(group for group in groups if group not in ACTOR_GROUPS | masks)
    if spec.is_simulator or "critic" in groups:
        return replace(spec, critic_groups=others)
    return replace(spec, doubtful_groups=others)


def _spec_of(env: Any, maker: EnvMaker, config: Config) -> EnvSpec:
    name = maker.family.name
    central_critic = config.critic == "central"
    if not config.wrapper_statistics and (wrapper := wrapper_with_statistics(env)):
        raise SettingsError(RUNNING_STATISTICS.format(wrapper))
    if game := find_game(env, maker.mask_key, maker.agent_order):
        if config.lockstep and hasattr(env, "agent_iter"):
            raise SettingsError(
                f"--algo qmix and --lockstep need agents that move at once, but those of {name} take turns"
            )
        layouts, has_state, shown = game.layouts(central_critic, maker.mask_key, maker.selection)
        refuse_mask_doubts(env, maker, [(layouts[str(game.agents[at])], *seen[:2]) for at, *seen in shown])
        for agent, observation, *_ in shown:
            layouts[str(game.agents[agent])] = _fitted(layouts[str(game.agents[agent])], observation)
        return EnvSpec(PolicyMap.of(layouts, config.policies), has_state=has_state)
    observations, actions = spaces_of(env, maker.native)
    first = first_reset(env, name)
    selection = None if batched_agents(env) else maker.selection  # whose keys lie inside each agent's space
    layout = _fitted(Layout.of(observations, actions, first[1], maker.mask_key, selection), first[0])
    if not batched_agents(env):
        envs = _size_of(first[0], layout) if maker.native else 0
        refuse_mask_doubts(env, maker, [(layout, *first)], envs)
    if skipped := text_parts(observations):
        log.info("Skipping text in the observation: %s.", ", ".join(skipped))
    if not maker.native:
        return EnvSpec(PolicyMap.single(layout))
    mode = autoreset_mode(env, config.autoreset, name)
    if mode is AutoresetMode.SAME_STEP:
        _refuse_lost_finals(env)
    steps_tensors = is_tensor(pick(first[0], layout.observations[0].path))
    agents = batched_agents(env)
    agents = list(maker.agent_order) if set(agents) == set(maker.agent_order) else agents
    if not (steps_tensors and agents):
        return EnvSpec(PolicyMap.single(layout), mode, is_simulator=steps_tensors)
    infos = {agent: agent_info(first[1], agent, maker.mask_key) for agent in agents}
    layouts = {
        agent: Layout.of(
            pick(observations, (agent,)),
            pick(actions, (agent,)),
            infos[agent],
            maker.mask_key,
            maker.selection,
        )
        for agent in agents
    }
    shown_to = [(layouts[agent], first[0][agent], first[1]) for agent in agents]
    refuse_mask_doubts(env, maker, shown_to, _size_of(first[0], layout))
    if central_critic:
        layouts = with_global_state(
            layouts, observations, maker.selection.uses_in_state(observations, agents)
        )
    return EnvSpec(PolicyMap.of(layouts, config.policies), mode, is_simulator=True)


def first_reset(env: Any, name: str) -> tuple[Any, Mapping[str, Any]]:
    """Resets the env with a seed. Raises SettingsError if it has another API than Gymnasium's."""
    try:
        first = env.reset(seed=0)
    except TypeError as error:
        if "got an unexpected keyword argument 'seed'" in str(error):
            raise SettingsError(f"{name}'s reset() takes no seed. {OLD_GYM}") from error
        raise
    is_pair = isinstance(first, tuple) and len(first) == 2
    if is_pair and isinstance(first[1], list):
        raise SettingsError(f"{name} {LISTED_INFO}")
    if not (is_pair and isinstance(first[1], Mapping)):
        hint = "" if is_pair else f" It returns the observation alone. {OLD_GYM}"
        raise SettingsError(f"{name}'s reset() must return (observation, info), as Gymnasium's does.{hint}")
    return first


def _refuse_lost_finals(env: Any) -> None:
    """AsyncVectorEnv resets an env before it sends the final observation, which a reused array loses."""
    if not isinstance(vector := getattr(env, "unwrapped", env), AsyncVectorEnv):
        return
    with closing(vector.env_fns[0]()) as single:
        first, second = (values_in(single.reset(seed=seed)[0]) for seed in (0, 1))
    pairs = zip(first, second, strict=True)
    if any(
        np.shares_memory(old, new)
        for old, new in pairs
        if isinstance(old, np.ndarray) and old.flags.writeable
    ):
        raise SettingsError(
            "the envs in this same-step AsyncVectorEnv reuse their observation's array, so its final "
            "observations would be lost. Have them return copies, or use the next-step autoreset_mode."
        )


def _size_of(observation: Any, layout: Layout) -> int:
    """How many envs a vector env's observation is of."""
    return next(iter(np.shape(pick(observation, layout.observations[0].path))), 1)


def _fitted(layout: Layout, observation: Any) -> Layout:
    """The layout with room for a first observation's digits. Warns of actions that are slow to explore."""
    for action in layout.actions.parts:
        widest = max(np.subtract(action.high, action.low), default=0)
        if action.is_bounded and not action.dtype.startswith("float") and widest > WIDE_COUNT:
            log.warning(
                "%s is explored over its whole range of %s integers. If only small ones make sense, give it "
                "tighter bounds, or an infinite one.",
                spell("action", action.path), f"{widest:,.0f}",
            )  # fmt: skip
    with suppress(LookupError, TypeError):  # a missing part is named as the env is first stepped
        own = [widened_for(part, as_numpy(pick(observation, part.path))) for part in layout.own_parts]
        return replace(layout, observations=(*own, *layout.global_parts))
    return layout


def agent_info(info: Mapping[str, Any], agent: str, mask_key: str = MASK_KEY) -> Mapping[str, Any]:
    """A simulator's info for one of its agents, whose mask may lie under either key first."""
    masks = under_key(info, mask_key)
    return {MASK_KEY: masks[agent]} if isinstance(masks, Mapping) and agent in masks else info.get(agent, {})


def batched_agents(env: Any) -> list[str]:
    """The agents of a simulator whose spaces, observations, actions and rewards are dicts by agent."""
    return list(getattr(getattr(env, "unwrapped", env), "batched_agents", ()))


def spaces_of(env: Any, native: bool) -> tuple[gym.Space, gym.Space]:
    names = [f"{'single_' if native else ''}{kind}_space" for kind in ("observation", "action")]
    for name in names:
        if type(getattr(env, name, None)).__module__.startswith("gym."):
            raise SettingsError(
                f"{type(env).__name__} has the spaces of gym, and not of gymnasium. {OLD_GYM}"
            )
        if not isinstance(getattr(env, name, None), gym.Space):
            raise SettingsError(
                f"--env must make a Gymnasium or PettingZoo env, but {type(env).__name__} has no "
                f"Gymnasium {name}"
            )
    return getattr(env, names[0]), getattr(env, names[1])
