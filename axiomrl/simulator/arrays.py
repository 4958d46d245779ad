"""Passes arrays between a simulator and torch. JAX's cross by DLPack, and never go through the host."""

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from axiomrl.envs.spaces.nests import as_numpy, is_jax
from axiomrl.errors import EnvError

# Arrays of other libraries on a GPU, each with the event after which torch no longer reads it.
_borrowed: deque[tuple[torch.cuda.Event, Any]] = deque()


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach() if value.requires_grad else value
    tensor = torch.from_dlpack(value) if is_jax(value) else torch.as_tensor(value)
    return _own_copy(tensor, value) if tensor.is_cuda else tensor


def _own_copy(view: Tensor, array: Any) -> Tensor:
    """A copy of another library's array on a GPU, made without a wait.

    DLPack makes torch's stream wait for JAX's, but not the reverse. Once the array is dropped, JAX may reuse
    its memory before the copy has run. So it is kept until then.
    """
    while _borrowed and _borrowed[0][0].query():
        _borrowed.popleft()
    copy = view.clone()
    copied = torch.cuda.Event()
    copied.record(torch.cuda.current_stream(view.device))
    _borrowed.append((copied, (array, view)))
    return copy


def converter_for(observed: Any) -> Callable[[Tensor], Any]:
    """Returns a function that turns an action into the kind of array observed, on its device."""
    device = as_tensor(observed).device
    if not is_jax(observed):
        return lambda action: action.to(device)
    jax = sys.modules["jax"]
    narrowed = {} if jax.config.jax_enable_x64 else {torch.int64: torch.int32, torch.float64: torch.float32}
    return lambda action: jax.dlpack.from_dlpack(
        action.to(device, narrowed.get(action.dtype, action.dtype)).contiguous()
    )


class CastCheck:
    """Whether a cast has changed any value. The answer stays on the device until `refuse`."""

    def __init__(self) -> None:
        self._has_lost: dict[str, Tensor] = {}

    def note(self, name: str, target: Tensor, values: Tensor) -> None:
        """Compares values with their copy."""
        cause = f"{name} has the dtype {values.dtype}, and values that {target.dtype} cannot hold"
        self._has_lost[cause] = (target != values.to(target.device)).any() | self._has_lost.get(cause, False)

    def refuse(self) -> None:
        """Raises EnvError if a cast has changed a value."""
        for cause in filter(self._has_lost.get, self._has_lost):
            raise EnvError(f"the simulator's {cause}")


def copy_checked(target: Tensor, value: Any, name: str, casts: CastCheck | None = None) -> Tensor:
    """Copies a batch at once, since a simulator may reuse its arrays. It is never broadcast."""
    values = as_tensor(value)
    if values.shape != target.shape:
        if values.squeeze().shape != target.squeeze().shape:
            raise ValueError(f"{name} has the shape {tuple(values.shape)}, not {tuple(target.shape)}")
        values = values.view(target.shape)
    # Host memory that is not pinned is staged at once, so it may be reused.
    target.copy_(values, non_blocking=target.is_cuda and not values.is_pinned())
    if casts and not target.is_floating_point() and values.dtype not in (target.dtype, torch.bool):
        casts.note(name, target, values)
    return target


def to_host(values: list[Any]) -> list[Any]:
    """Turns the tensors among these into arrays, with one transfer for all that are on a GPU."""
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and not value.is_cpu]
    if places:
        flat = torch.cat([values[place].flatten() for place in places]).cpu()
        for place, piece in zip(places, flat.split([values[place].numel() for place in places]), strict=True):
            values[place] = piece.view(values[place].shape).to(values[place].dtype)
    return [as_numpy(value) for value in values]
