"""Runs a function of tensors eagerly, or as machine code for the CPU: what `Graphed` is for a GPU."""

import logging
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from torch.utils._pytree import tree_flatten

from axiomrl.compiler.program import Program
from axiomrl.device.graphs import Graphed, GraphError

log = logging.getLogger(__name__)


class Compiled(Graphed):
    """The function is bound by the rules of `Graphed`, and `required` is `--compile`.

    Compiling takes about a second, so the program for each shape of inputs is kept.
    """

    device_type = "cpu"
    without = "uncompiled"
    _newest: Program | None = None

    def on_pieces(self, inputs: Any, size: int, axis: int, argument: Callable[[], Hashable]) -> Iterator[Any]:
        """Calls the function on each piece of that `size` along an axis of the inputs, and yields its result.

        `argument` gives each call's argument. The pieces are copied by NumPy, since splitting and copying
        them in torch would cost as much as a small network's gradient step.
        """
        tensors, nest = tree_flatten(inputs)
        arrays = [tensor.detach().numpy() for tensor in tensors]
        found: dict[Hashable, Any] = {}  # for each argument, its program and the arrays that it reads
        for start in range(0, tensors[0].shape[axis], size):
            given = argument()
            if given in found:
                graph, targets = found[given]
                piece = (slice(None),) * axis + (slice(start, start + size),)
                for target, array in zip(targets, arrays, strict=True):
                    target[...] = array[piece]
                yield graph.run([])
                continue
            pieces = [tensor.narrow(axis, start, size) for tensor in tensors]
            if graph := self._graph_for(nest.unflatten(pieces), pieces, (given,)):
                found[given] = graph, [tensor.numpy() for tensor in graph.inputs]
            yield graph.run(pieces) if graph else self._function(nest.unflatten(pieces), given)

    def _key(self, arguments: tuple[Hashable, ...], signature: tuple[Hashable, ...]) -> Hashable:
        return arguments, signature

    def _record(self, call: Callable[[], Any]) -> tuple[Any, Any]:
        self._newest = program = Program(call, sharing=self._newest)
        log.debug("Compiled %s, but for %s.", self._what, [*map(str, program.in_torch)])
        return program, program.result

    def _raise_unless_it_can_go_on(self, error: Exception, reason: str) -> None:
        if self._required:
            raise GraphError(f"{self._what} cannot be compiled ({reason}); leave out --compile") from error
