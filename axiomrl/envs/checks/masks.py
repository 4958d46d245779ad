"""Refuses an env, as it is first made, whose action mask a run would pass over."""

from typing import Any

from gymnasium import spaces

from axiomrl.envs.adapters.pettingzoo import has_agents
from axiomrl.envs.making.attributes import inner_envs, layers_of
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.mask_method import METHOD, mask_getter
from axiomrl.envs.spaces.masks import MASK_NAME, Unused, unused_mask
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.errors import SettingsError


def refuse_mask_doubts(env: Any, maker: EnvMaker, shown: list[tuple[Any, ...]], envs: int = 0) -> None:
    """Refuses a --mask-key that finds nothing, and what looks like a mask where none is used.

    `shown` has the layout, the observation and the info of each agent that a reset has shown something.
    """
    key = maker.mask_key
    if key not in ("", MASK_KEY) and not any(layout.mask_source for layout, *_ in shown):
        raise SettingsError(
            f"--mask-key: {maker.family.name} has no mask {key!r} for discrete actions: not in its "
            "observation, in the info of reset(), or as a method that takes no argument"
        )
    for layout, observation, info in shown if key == MASK_KEY else ():
        found = unused_mask(layout, info, "info", envs) or unused_mask(
            layout, observation, "observation", envs
        )
        if layout.actions.choice_sizes and not (found or layout.mask_source):
            names = [name for name in _methods_like_masks(env) if maker.mask_method or name != METHOD]
            names = [name for name in names if not _gives_no_masks(env, name, len(shown))]
            found = Unused(f"{names[0]}()", names[0]) if names else None
            if found and (has_agents(env) or not mask_getter(env, found.key)):
                found = found._replace(key="")
        if found:
            way = f"give --mask-key {found.key}" if found.key else f'put it in info["{MASK_KEY}"]'
            raise SettingsError(
                f"{found.name} looks like an action mask. To have it obeyed, {way}; it must have a flag for "
                "each option. To train without it, give --mask-key none."
            )


def _gives_no_masks(env: Any, method: str, agents: int) -> bool:
    """Whether a method of a tuple of agents gives one value, or a list of their joint actions.

    lbforaging has both kinds. Masks would have an entry for each agent.
    """
    is_tuple = agents > 1 and isinstance(getattr(env, "action_space", None), spaces.Tuple)
    if not (is_tuple and (getter := mask_getter(env, method))):
        return False
    given = getter()
    is_joint = isinstance(given, list) and all(type(own) is tuple and len(own) == agents for own in given)
    return len(given) != agents if is_joint else isinstance(given, bool | int | None)


def _methods_like_masks(env: Any) -> list[str]:
    """The env's public methods and properties that are named as masks are."""
    layers = [layer for outer in (env, *inner_envs(env)[:1]) for layer in layers_of(outer)]
    names = (name for layer in layers for name in dir(type(layer)) if MASK_NAME.search(name))
    return [name for name in names if name[0] != "_" and ("mask" in name or mask_getter(env, name))]
