"""Replays a function of tensors as a CUDA graph: one launch in place of hundreds."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from axiomrl.device.staging import Tensors

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.05, 1e-3  # a GPU sums in no fixed order


class Graph:
    """`function` may change only the tensors in `state`, and draw only on the default generator.

    It is run eagerly on the first `inputs`, and a replay must give the same. Neither leaves a trace.
    """

    def __init__(
        self, function: Callable[[Tensors], Tensor], inputs: Tensors, state: Sequence[Tensor] = ()
    ) -> None:
        self._inputs = {name: each.clone() for name, each in inputs.items()}
        device = next(iter(inputs.values())).device
        saved = [each.detach().clone() for each in state]

        def put_back() -> None:
            for tensor, value in zip(state, saved, strict=True):
                tensor.detach().copy_(value)

        def trial(run: Callable[[], Tensor]) -> Tensor:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                result = run().clone()
            put_back()
            return result

        def captured() -> Tensor:
            self._replay, self._output = capture(lambda: function(self._inputs), device)
            return self._output

        expected = trial(lambda: function(self._inputs))
        trial(captured)
        replayed = trial(lambda: self(inputs))
        if not torch.allclose(replayed, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True):
            raise RuntimeError("a CUDA graph does not give what the eager code does; leave out --cuda-graphs")

    def __call__(self, inputs: Tensors) -> Tensor:
        """Inputs with fewer rows than the first leave the others as they were. The result is reused."""
        for name, values in inputs.items():
            self._inputs[name][: len(values)].copy_(values)
        self._replay()
        return self._output


def capture(run: Callable[[], Tensor], device: torch.device) -> tuple[Callable[[], None], Tensor]:
    """What replays `run`, and the tensor that a replay writes its result to."""
    with torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up for a stream on first use
            run()
        # Local to this thread, since another one stages the next batch meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = run()
    return graph.replay, output
