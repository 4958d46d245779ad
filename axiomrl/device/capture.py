"""Records a call as a CUDA graph, and says where in the code that failed if it does."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from axiomrl.device.cuda import side_streams

TORCH_FOLDER = Path(torch.__file__).parent


def capture(
    call: Callable[[], Any], device: torch.device, sharing: torch.cuda.CUDAGraph | None
) -> tuple[torch.cuda.CUDAGraph, Any]:
    """Returns the graph, and the result that each replay writes to. It runs the call once, to warm up.

    The graph takes its memory from the pool of the graph `sharing`, if there is one.
    """
    with torch.cuda.device(device):
        stream = side_streams(torch.cuda.current_device()).capture
        outside = torch.cuda.current_stream()
        stream.wait_stream(outside)
        try:
            with torch.cuda.stream(stream):  # libraries set themselves up for a stream on first use
                call()
            with _without_garbage_collection():
                return _record(call, stream, sharing.pool() if sharing else None)
        finally:
            torch.cuda.set_stream(outside)  # a capture that fails does not switch back
            with suppress(RuntimeError):
                outside.wait_stream(stream)


def describe_failure(error: Exception) -> str:
    """The first line of the error's message, and the innermost line outside torch that it came through."""
    message = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(TORCH_FOLDER)]
    return f"{message}, at {outside[-1].filename}:{outside[-1].lineno}"


def _record(
    call: Callable[[], Any], stream: torch.cuda.Stream, pool: Any
) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph = torch.cuda.CUDAGraph()
    failure: Exception | None = None
    try:
        # Local to this thread, since another one stages the next batch meanwhile.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            try:
                return graph, call()
            except Exception as error:
                failure = error
                raise
    except RuntimeError:
        if failure is None:
            raise
    # Ending a broken capture raises too, but only to say that there was "a previous error".
    raise failure


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destroying an old graph during a capture breaks that capture (pytorch issue 161037)."""
    gc.collect()  # which also frees the memory of such graphs for the new one
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
