"""What an env seems to mean, and a run would pass over. Each doubt is a sentence for the user."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from axiomrl.envs.attributes import layers_of
from axiomrl.envs.layout import Layout
from axiomrl.envs.spaces import pick, spell

MASK_NAMES = ("action_mask", "action_masks", "valid_action_mask", "get_action_mask", "legal_actions")
EXACT_IN_FLOAT32, LARGEST_READING = 2**24, 2**62  # beyond that, a number stands for "none"
WIDE_COUNT = 10_000


def doubts_about(env: Any, layout: Layout, observation: Any, info: Mapping[str, Any]) -> Iterator[str]:
    """From one first observation."""
    if layout.actions.choice_sizes and not layout.mask_source:
        names = [*_keys_in(observation, "observation"), *_keys_in(info, "info")]
        names = [name for name in names if name.endswith(tuple(f'["{each}"]' for each in MASK_NAMES))]
        names += [name for name in MASK_NAMES if any(hasattr(type(each), name) for each in layers_of(env))]
        for name in names[:1]:
            yield (
                f"{name} looks like an action mask, but this run does not use it as one. "
                'To have it obeyed, give it as info["action_mask"], from reset() too.'
            )
    for part in layout.own_parts:
        values = pick(observation, part.path)
        if (
            part.dtype == "float32"
            and not part.remainders
            and isinstance(values, np.ndarray)
            and values.dtype in (np.float64, np.int64, np.int32)
        ):
            for size in values[(abs(values) > EXACT_IN_FLOAT32) & (abs(values) < LARGEST_READING)][:1]:
                yield (
                    f"{part.field} holds {size:.3g}, and is stored as float32, which keeps 7 digits. "
                    "If smaller differences matter, give its space the dtype float64."
                )
    for action in layout.actions.parts:
        widest = max(np.subtract(action.high, action.low), default=0)
        if action.is_bounded and not action.dtype.startswith("float") and widest > WIDE_COUNT:
            yield (
                f"{spell('action', action.path)} is explored over its whole range of {widest:,.0f} integers. "
                "If only small ones make sense, give it tighter bounds, or an infinite one."
            )


def _keys_in(nest: Any, name: str) -> Iterator[str]:
    for key, each in nest.items() if isinstance(nest, Mapping) else ():
        yield (inner := f'{name}["{key}"]')
        yield from _keys_in(each, inner)
