"""Runs a function of tensors eagerly, or as a CUDA graph: one launch in place of hundreds."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from axiomrl.device.snapshots import Counter, Snapshot, results_agree
from axiomrl.shared.telemetry import note_capturing

log = logging.getLogger(__name__)

CHECKED_REPLAYS = 3
OUR_CODE = ("axiomrl.", "torch.nn.")


class GraphError(RuntimeError):
    """A graph could not be captured, or does not do what the eager code does."""


class Graphed:
    """Calls `function(inputs, *arguments)`, as a graph wherever it may.

    `inputs` are tensors in any nest. There is a graph for each of their shapes and of the `arguments`. The
    function must not wait for the device, and may draw only on the default generator. It may change the
    tensors in `state` and the `steps` of `counters`, and nothing else that lasts.

    `required` is `--cuda-graphs`. If it is None, a graph is used only if all of `code` has opted in, and one
    that fails gives way to the eager function. `what` names the function in messages.
    """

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
        self._function, self._what, self._device, self._required = function, what, device, required
        self._snapshot, self._replays = partial(Snapshot, state, counters, device), replays
        self._counters = counters
        self._graphs: dict[Hashable, _Graph] = {}
        self.is_on = required is not False and device.type in CAPTURES
        if self.is_on and not required and (name := next(filter(None, map(not_opted_in, code)), "")):
            log.info("Running %s without CUDA graphs, since %s does not set capturable = True.", what, name)
            self.is_on = False

    def __call__(self, inputs: Any, *arguments: Hashable) -> Any:
        """The function's result. A graph writes it to the same tensors each time."""
        if self.is_on:
            tensors = tree_leaves(inputs)
            names = inputs if isinstance(inputs, dict) else ()
            key = (*arguments, *names, *(each.shape for each in tensors))
            if graph := self._graphs.get(key) or self._add_graph(key, inputs, arguments):
                return graph.run(tensors)
        return self._function(inputs, *arguments)

    def forget(self) -> None:
        """Has the next call capture afresh, since the function has changed."""
        self._graphs.clear()

    def _add_graph(self, key: Hashable, inputs: Any, arguments: tuple[Hashable, ...]) -> "_Graph | None":
        """Leaves the state as it was."""
        own = tree_map_only(Tensor, lambda each: each.to(self._device, copy=True), inputs)
        call = partial(self._function, own, *arguments)
        states, results = [self._snapshot()], []
        for _ in range(self._replays):
            results.append(tree_map_only(Tensor, torch.clone, call()))
            states.append(self._snapshot())
        states[0].restore()
        note_capturing(True)
        try:
            graph = _Graph(call, own, self._device, self._counters, states[1].steps_since(states[0]))
            # Each replay starts where an eager call did, so that rounding cannot build up between them.
            for before, after, result in zip(states, states[1:], results, strict=False):
                before.restore()
                agrees, replayed = results_agree(graph.run([]), result), self._snapshot()
                before.restore()
                graph.run([])
                if not (agrees and replayed.matches(after, before, again=self._snapshot())):
                    raise GraphError("a replay does not do what the eager code does")
            self._graphs[key] = graph
        except Exception as error:
            self._give_up(error)
        states[0].restore()
        note_capturing(False)
        return self._graphs.get(key)

    def _give_up(self, error: Exception) -> None:
        """Raises GraphError unless this process can go on eagerly."""
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if self._required:
            raise GraphError(f"{self._what} cannot be a graph ({reason}); leave out --cuda-graphs") from error
        try:  # a capture that broke off can leave the stream or the generator unusable
            torch.rand(1, device=self._device).item()
        except RuntimeError:
            raise GraphError(f"capturing {self._what} failed ({reason}); add --no-cuda-graphs") from error
        log.warning("Going on with %s without CUDA graphs: %s.", self._what, reason.rstrip("."))
        self.is_on = False
        self._graphs.clear()


class _Graph:
    def __init__(
        self,
        call: Callable[[], Any],
        inputs: Any,
        device: torch.device,
        counters: Sequence[Counter],
        steps: list[int],
    ) -> None:
        self._inputs, self._steps = tree_leaves(inputs), list(zip(counters, steps, strict=True))
        self._launch, self._result = CAPTURES[device.type](call, device)

    def run(self, inputs: list[Tensor]) -> Any:
        if inputs:
            torch._foreach_copy_(self._inputs, inputs)
        self._launch()
        for counter, steps in self._steps:  # the host's counts are no part of a graph
            counter.steps += steps
        return self._result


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


def _capture_cuda(call: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    with torch.cuda.device(device):
        graph, stream, outside = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.current_stream()
        stream.wait_stream(outside)
        try:
            with torch.cuda.stream(stream):  # libraries set themselves up for a stream on first use
                call()
            # Local to this thread, since another one stages the next batch meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                result = call()
        finally:
            torch.cuda.set_stream(outside)  # a capture that fails does not switch back
            with suppress(RuntimeError):
                outside.wait_stream(stream)
    return graph.replay, result


# By the type of device: gives what replays a call, and the result that each replay writes to.
CAPTURES = {"cuda": _capture_cuda}
