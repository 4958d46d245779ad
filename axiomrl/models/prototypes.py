"""Builds a user's encoder once in each process, since a pretrained one is slow to load.

A run needs many networks: to size its buffers, to learn, to act and to evaluate. Each gets a copy of the
first.
"""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from axiomrl.usercode.loading import Version, version

SEED_OFFSET = 2**40  # so that the layers after an encoder do not draw the numbers that it drew
# They last for one start, since the files that a constructor reads may change before the next.
_prototypes: "WeakKeyDictionary[Version, dict[Hashable, Any]]" = WeakKeyDictionary()
_open_blocks: list[None] = []  # one for each `keeping_prototypes` that has yet to end


@contextmanager
def keeping_prototypes() -> Iterator[None]:
    """Has `built_once` keep what it builds until the block ends. A training run keeps it to its end."""
    _open_blocks.append(None)
    try:
        yield
    finally:
        _open_blocks.pop()
        if not _keeps_prototypes():
            _prototypes.pop(version(), None)


def built_once(key: Hashable, seed: int, build: Callable[[], Any]) -> Any:
    """Returns what `build` makes from that seed. In a run or a block, it is called once for each `key`."""
    prototypes = _prototypes.setdefault(version(), {})
    if (key, seed) in prototypes:
        return deepcopy(prototypes[key, seed])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed + SEED_OFFSET)
        network = build()
    if _keeps_prototypes() and isinstance(network, nn.Module):
        with suppress(Exception):  # A network that has no copy is built each time.
            if _is_independent(prototype := deepcopy(network), network):
                prototypes[key, seed] = prototype
    return network


def redraw(network: nn.Module) -> None:
    """Gives new random weights to each layer that learns, for a network that must differ from its copies."""
    for layer in network.modules():
        weights = list(layer.parameters(recurse=False))
        if weights and all(weight.requires_grad for weight in weights):
            getattr(layer, "reset_parameters", lambda: None)()


def _keeps_prototypes() -> bool:
    return bool(_open_blocks) or version().journal is not None


def _is_independent(copy: nn.Module, original: nn.Module) -> bool:
    """False if the copy lost a weight's hooks, or still uses the original, as through a lambda's closure."""
    if any(weight._backward_hooks for weight in original.parameters()):
        return False
    of_original = {id(own) for own in (*original.modules(), *original.parameters(), *original.buffers())}
    waiting: list[Any] = [copy]
    seen = {id(copy): copy}
    while waiting:
        value = waiting.pop()
        if id(value) in of_original:
            return False
        if isinstance(value, type | ModuleType | Tensor):
            continue
        # A function's globals are shared by all networks, however they were made.
        is_function = isinstance(value, FunctionType)
        for held in (value.__closure__, value.__defaults__) if is_function else gc.get_referents(value):
            if id(held) not in seen:
                seen[id(held)] = held
                waiting.append(held)
    return True
