"""Watches torch's operations while a function runs, its backward passes too, and gathers their steps."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from axiomrl.compiler import functions
from axiomrl.compiler.decompositions import DECOMPOSITIONS, FOR_EACH, for_each
from axiomrl.compiler.ir import Vector
from axiomrl.compiler.lowering import LOWERINGS
from axiomrl.compiler.steps import DTYPES, InTorch, Steps

# Each makes its numbers from int64 counts, and takes the arguments of its namesake in torch.
DRAWS: dict[str, Callable[..., Vector]] = {
    "uniform": lambda counts, low=0, high=1: functions.uniform_pair(counts)[0] * (high - low) + low,
    "exponential": lambda counts, rate=1: functions.log(functions.uniform_pair(counts)[0]) / -rate,
    "normal": lambda counts, mean=0, std=1: functions.normal(counts) * std + mean,
}


class NotRecordableError(RuntimeError):
    """What the function does next depends on the values in a tensor."""


class Recording(TorchDispatchMode):
    """Adds to `steps` all that torch does inside its `with` block.

    Random numbers are left to torch, unless there is a `count` of those drawn: one int64, which is then the
    whole state of their generator.
    """

    def __init__(self, steps: Steps, count: Tensor | None = None) -> None:
        super().__init__()
        self._steps = steps
        self._count = count

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its own compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        name, decompose, is_view, outs = _traits(operation)
        if decompose:
            with self:
                if (result := decompose(*arguments, **options)) is not NotImplemented:
                    return result
        result = operation(*arguments, **options)
        if is_view:
            return result
        given, results = _tensors([*arguments, *options.values()]), _tensors([result])
        _check(operation, name, arguments, result)
        old = {self._steps.buffer_of(tensor) for tensor in given}
        is_new = [self._steps.buffer_of(tensor, is_new=True) not in old for tensor in results]
        if not (any(is_new) or operation._schema.is_mutable):  # a view that is not declared as one
            return result
        if results and not any(tensor.numel() for tensor in results):
            return result
        plain = {key: value for key, value in options.items() if key not in outs}
        is_covered = all(tensor.dtype in DTYPES and tensor.is_cpu for tensor in given + results)
        is_covered &= name == "cat" or all(tensor.numel() for tensor in given)
        if not is_covered or self._lower(name, result, arguments, plain) is NotImplemented:
            views = tree_map_only(Tensor, self._steps.view, (arguments, options))
            made = {place: self._steps.view(one) for place, one in enumerate(results) if is_new[place]}
            self._steps.made.append(InTorch(operation, views, made))
        return result

    def _lower(self, name: str, result: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if name in DRAWS and self._count is not None and arguments[0] is result:
            numbers = torch.arange(result.numel()).view(result.shape)
            self._steps.formula(_drawing(name), [result], self._count, numbers, *arguments[1:])
            return self._steps.formula(Vector.__add__, [self._count], self._count, result.numel())
        if name not in LOWERINGS or isinstance(result, tuple | list):
            return NotImplemented
        return LOWERINGS[name](self._steps, result, *arguments, **options)


@cache
def _traits(operation: Any) -> tuple[str, Callable[..., Any] | None, bool, set[str]]:
    """Its name, any decomposition, whether it only makes views, and the arguments that take its results."""
    name = operation.overloadpacket.__name__ if operation.namespace == "aten" else ""
    outs = {argument.name for argument in operation._schema.arguments if argument.is_out}
    decompose = DECOMPOSITIONS.get(operation)
    if operation.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
        decompose = operation.decompose
    each = name.removeprefix("_foreach_")
    if each != name and each.rstrip("_") in FOR_EACH and not outs:
        decompose = partial(for_each, each)
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    return name.removesuffix("_"), decompose, is_view, outs


@cache
def _drawing(name: str) -> Callable[..., Vector]:
    return lambda count, numbers, *parameters: DRAWS[name](count + numbers, *parameters)


def _check(operation: Any, name: str, arguments: Any, result: Any) -> None:
    if name == "index":
        reads_values = any(one.dtype in (torch.bool, torch.uint8) for one in _tensors(arguments[1]))
    else:
        reads_values = isinstance(result, int | float) or torch.Tag.dynamic_output_shape in operation.tags
    if reads_values:
        raise NotRecordableError(f"{operation} makes the next steps depend on a tensor's values")


def _tensors(values: Any) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found
