"""Runs a function of tensors eagerly, or as machine code for the CPU: what `Graphed` is for a GPU."""

import logging
from collections.abc import Callable, Hashable
from typing import Any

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

    def _key(self, arguments: tuple[Hashable, ...], signature: tuple[Hashable, ...]) -> Hashable:
        return arguments, signature

    def _record(self, call: Callable[[], Any]) -> tuple[Any, Any]:
        self._newest = program = Program(call, sharing=self._newest)
        log.debug("Compiled %s, but for %s.", self._what, [*map(str, program.in_torch)])
        return program, program.result

    def _raise_unless_it_can_go_on(self, error: Exception, reason: str) -> None:
        if self._required:
            raise GraphError(f"{self._what} cannot be compiled ({reason}); leave out --compile") from error
