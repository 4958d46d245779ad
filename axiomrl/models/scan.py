"""MinGRUs over whole trajectories, by a parallel scan. Tensors are [K, T, B, size], for K cores at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from axiomrl.models.unrolling import Tensors, differentiable_gradients


class Sweep(NamedTuple):
    """One operation of a scan: the `later` rows gain the `earlier` ones, times `factors`."""

    later: slice
    earlier: slice
    factors: Tensor


def sweeps_of(factors: Tensor, gap: int = 1) -> list[Sweep]:
    """The scan of Brent and Kung (1982), which turns b into h in place, where h[t] = a[t] h[t - 1] + b[t].

    `factors` are a. It takes 2 log T sweeps, and touches each row about twice. It divides by nothing and
    takes no logarithm, so a factor of 0 cuts an episode off exactly.
    """
    count = factors.shape[1]
    if count < 2:
        return []

    def every_other(first: int) -> Sweep:
        start, stop = (first + 1) * gap - 1, count * gap
        return Sweep(
            slice(start, stop, 2 * gap), slice(start - gap, stop - gap, 2 * gap), factors[:, first::2]
        )

    of_pairs = sweeps_of(factors[:, 1::2] * factors[:, :-1:2], 2 * gap) if count > 3 else []
    return [every_other(1), *of_pairs, *[every_other(2)] * (count > 2)]


class Scanned(torch.autograd.Function):
    """For each core, `given` holds its gates [T, B, 2 x size], the update's logits first, and its state.

    `stepped` makes the same outputs of `given` by autograd's operations. A second derivative goes through it.
    """

    @staticmethod
    def forward(ctx: Any, stepped: Callable[[Tensors], Tensors], final: Tensor, *given: Tensor) -> Any:
        states = given[1::2]
        logits, candidates = zip(*(gates.chunk(2, 2) for gates in given[::2]), strict=True)
        updates, outputs = (states[0].new_empty(len(states), *logits[0].shape) for _ in range(2))
        for logit, candidate, update, output in zip(logits, candidates, updates, outputs, strict=True):
            torch.mul(torch.sigmoid(logit, out=update), candidate, out=output)
        goes_on = torch.nn.functional.pad(~final[:-1, :, None], (0, 0, 0, 0, 1, 0), value=True).to(
            updates.dtype
        )
        kept = torch.addcmul(goes_on, goes_on, updates, value=-1)
        outputs[:, 0].addcmul_(kept[:, 0], torch.stack(states))
        sweeps = sweeps_of(kept)
        for later, earlier, factors in sweeps:
            outputs[:, later].addcmul_(factors, outputs[:, earlier])
        if any(ctx.needs_input_grad):
            ctx.stepped, ctx.sweeps = stepped, sweeps
            ctx.save_for_backward(*given, updates, kept, *map(torch.sub, candidates, outputs))
        return tuple(own.detach() for own in outputs)  # autograd lets nobody change a view in place

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, 2 * len(of_outputs)
        given, (updates, kept, *gaps) = saved[:count], saved[count:]
        if torch.is_grad_enabled():
            return None, None, *differentiable_gradients(ctx.stepped, given, of_outputs)
        of_hiddens = torch.stack(of_outputs)
        for later, earlier, factors in reversed(ctx.sweeps):  # the scan is linear, and this is its transpose
            of_hiddens[:, earlier].addcmul_(factors, of_hiddens[:, later])
        gradients = []
        for gates, of_hidden, update, gap, of_state in zip(
            given[::2], of_hiddens, updates, gaps, of_hiddens[:, 0] * kept[:, 0], strict=True
        ):
            of_gates = gates.new_empty(gates.shape)
            of_logit, of_candidate = of_gates.chunk(2, 2)
            # An output's slope by its logit is update * (candidate - output).
            torch.mul(torch.mul(of_hidden, update, out=of_candidate), gap, out=of_logit)
            gradients += [of_gates, of_state]
        return None, None, *gradients
