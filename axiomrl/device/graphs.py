"""Runs a function of tensors eagerly, or as a CUDA graph: one launch in place of hundreds."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from axiomrl.device.capture import capture, describe_failure
from axiomrl.device.snapshots import Counter, Snapshot, results_agree
from axiomrl.shared.telemetry import note_capturing

log = logging.getLogger(__name__)

CHECKED_REPLAYS = 3
OUR_CODE = ("axiomrl.", "torch.nn.")


class GraphError(RuntimeError):
    """A graph could not be captured, or does not do what the eager code does."""


class Graphed:
    """Calls `function(inputs, *arguments)`, as a graph wherever it may.

    `inputs` are tensors in any nest. The function must not wait for the device, and may draw only on the
    default generator. It may change its inputs, the tensors in `state` and the `steps` of `counters`, and
    nothing else that lasts.

    There is one graph for each value of the `arguments`, and all share one pool of memory. Inputs of another
    shape or dtype replace that graph, so that memory stays bounded however many shapes there are.

    `required` is `--cuda-graphs`. If it is None, a graph is used only if all of `code` has opted in, and one
    that fails gives way to the eager function. `what` names the function in messages.
    """

    device_type = "cuda"
    without = "without CUDA graphs"

    def __init__(
        self,
        function: Callable[..., Any],
        what: str,
        device: torch.device,
        required: bool | None,
        code: Iterable[object] = (),
        state: Sequence[Tensor] = (),
        counters: Sequence[Counter] = (),
        replays: int = CHECKED_REPLAYS,
    ) -> None:
        self._function = function
        self._what = what
        self._device = device
        self._required = required
        self._snapshot = partial(Snapshot, state, counters, device)
        self._replays = replays
        self._counters = counters
        self._graphs: dict[Hashable, _Graph] = {}  # by the arguments
        self.is_on = required is not False and device.type == self.device_type
        if self.is_on and not required and (name := next(filter(None, map(not_opted_in, code)), "")):
            log.info("Running %s %s, since %s does not set capturable = True.", what, self.without, name)
            self.is_on = False

    def __call__(self, inputs: Any, *arguments: Hashable) -> Any:
        """Returns the function's result. A graph's result lasts only until the next call."""
        tensors = tree_leaves(inputs) if self.is_on else []
        graph = self._graph_for(inputs, tensors, arguments)
        return graph.run(tensors) if graph else self._function(inputs, *arguments)

    def forget(self) -> None:
        """Frees the graphs. The next call captures afresh."""
        self._graphs.clear()

    def _graph_for(
        self, inputs: Any, tensors: list[Tensor], arguments: tuple[Hashable, ...]
    ) -> "_Graph | None":
        """The graph for those inputs, whose leaves are `tensors`. None if the function runs eagerly."""
        if not self.is_on:
            return None
        signature = _signature(inputs, tensors)
        key = self._key(arguments, signature)
        if key not in self._graphs or self._graphs[key].signature != signature:
            self._graphs.pop(key, None)  # first, so that its memory is free for the new one
            self._add_graph(key, inputs, arguments)
        return self._graphs.get(key)

    def _key(self, arguments: tuple[Hashable, ...], signature: tuple[Hashable, ...]) -> Hashable:
        return arguments

    def _record(self, call: Callable[[], Any]) -> tuple[Any, Any]:
        """Returns something with a method `replay`, and the result that this writes to."""
        return capture(call, self._device, next((other.recording for other in self._graphs.values()), None))

    def _add_graph(self, key: Hashable, inputs: Any, arguments: tuple[Hashable, ...]) -> None:
        """Captures a graph and checks it against the eager function. Leaves the state as it was."""
        copy_inputs = partial(
            tree_map_only, Tensor, lambda tensor: tensor.to(self._device, copy=True), inputs
        )
        own, given = copy_inputs(), tree_leaves(inputs)
        call = partial(self._function, own, *arguments)
        states = [self._snapshot()]
        results = []
        for _ in range(self._replays):
            results.append(tree_map_only(Tensor, torch.clone, self._function(copy_inputs(), *arguments)))
            states.append(self._snapshot())
        states[0].restore()
        note_capturing(True)
        try:
            steps = list(zip(self._counters, states[1].steps_since(states[0]), strict=True))
            graph = _Graph(*self._record(call), own, steps)
            # Each replay starts where an eager call did, so that rounding cannot build up between them.
            for before, after, result in zip(states, states[1:], results, strict=False):
                before.restore()
                agrees = results_agree(graph.run(given), result)
                replayed = self._snapshot()
                before.restore()
                graph.run(given)
                if not (agrees and replayed.matches(after, before, again=self._snapshot())):
                    raise GraphError("a replay does not do what the eager code does")
            self._graphs[key] = graph
        except Exception as error:
            self._give_up(error)
        states[0].restore()
        note_capturing(False)

    def _give_up(self, error: Exception) -> None:
        reason = str(error) if isinstance(error, GraphError) else describe_failure(error)
        self._raise_unless_it_can_go_on(error, reason)
        log.warning("Going on with %s %s: %s.", self._what, self.without, reason)
        self.is_on = False
        self._graphs.clear()

    def _raise_unless_it_can_go_on(self, error: Exception, reason: str) -> None:
        if self._required:
            raise GraphError(f"{self._what} cannot be a graph ({reason}); leave out --cuda-graphs") from error
        try:  # a capture that broke off can leave the stream or the generator unusable
            torch.rand(1, device=self._device).item()
        except RuntimeError:
            raise GraphError(f"capturing {self._what} failed ({reason}); add --no-cuda-graphs") from error


class _Graph:
    """A recording, with the tensors that it reads and writes, and how far a replay moves each counter."""

    def __init__(self, recording: Any, result: Any, inputs: Any, steps: list[tuple[Counter, int]]) -> None:
        self.recording = recording
        self._result = result
        self.inputs = tree_leaves(inputs)
        self._steps = steps
        self.signature = _signature(inputs, self.inputs)

    def run(self, inputs: list[Tensor]) -> Any:
        if inputs:  # each has its target's dtype, without which torch 2.6 could write wrong values
            torch._foreach_copy_(self.inputs, inputs)
        self.recording.replay()
        for counter, steps in self._steps:  # the host's counts are no part of a graph
            counter.steps += steps
        return self._result


def _signature(inputs: Any, tensors: list[Tensor]) -> tuple[Hashable, ...]:
    """What must be the same for two sets of inputs to share a graph."""
    names = inputs if isinstance(inputs, dict) else ()
    return *names, *((tensor.shape, tensor.dtype) for tensor in tensors)


def not_opted_in(code: object) -> str:
    """The name of a user's class or function in this object that has not opted in to capture, if any.

    A class opts in with `capturable = True`, which its subclasses do not inherit. So does a function.
    """
    owner: Any = code if hasattr(code, "__name__") else type(code)
    is_ours = owner.__module__.startswith(OUR_CODE)
    if not is_ours and not getattr(owner, "__dict__", {}).get("capturable"):
        return owner.__name__
    if not (is_ours and isinstance(code, nn.Module)):
        return ""
    parts = [*code.children(), *code._forward_hooks.values(), *code._forward_pre_hooks.values()]
    return next(filter(None, map(not_opted_in, parts)), "")
