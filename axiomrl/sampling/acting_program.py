"""Records one step of a torch policy, and lays it out as a program that any process can run."""

import math
from copy import deepcopy

import torch
from torch import Tensor

from axiomrl.compiler.machine import compile_kernels
from axiomrl.compiler.recording import Recording
from axiomrl.compiler.steps import DTYPES, InTorch, Steps, spaced
from axiomrl.models.carry import Memory, carry_fields, needed_by
from axiomrl.models.policy import Policy
from axiomrl.sampling.compiled_actor import ActingProgram, Placed
from axiomrl.sampling.plan import Plan

SMALLEST_TILE, LARGEST_TILE = 4, 64  # rows; the largest one's activations still fit the nearest cache


def acting_programs(policies: list[Policy], plan: Plan) -> tuple[ActingProgram, ...]:
    """A program for each policy, or for none."""
    served = (plan.groups_served_by(inference) for inference in range(plan.inferences))
    most_rows = max(sum(plan.widths[group] for group in groups) for groups in served)
    programs = [acting_program(policy, max(plan.widths), most_rows) for policy in policies]
    return tuple(filter(None, programs)) if all(programs) else ()


def acting_program(policy: Policy, usual_rows: int, most_rows: int) -> ActingProgram | None:
    """Returns None if the policy needs an operation that only torch has."""
    tile = max(SMALLEST_TILE, math.ceil(usual_rows / math.ceil(usual_rows / LARGEST_TILE)))
    tiles = math.ceil(most_rows / tile)
    policy = deepcopy(policy).eval().requires_grad_(False)
    for weight in policy.parameters():
        if weight.ndim == 2:  # by columns, as a product reads it
            weight.data = weight.t().contiguous().t()
    memory = Memory(carry_fields(policy.carried, policy.layout), most_rows, torch.zeros(()))
    rows = {name: torch.from_numpy(own) for name, own in policy.layout.stacked(1).empty_rows(tile).items()}
    if memory.arrays:
        for name, (_, dtype) in needed_by(memory.fields).items():
            rows[name] = torch.zeros(tile, dtype=getattr(torch, dtype))
        rows["seat"] = torch.full((tile,), -1)
    results = [torch.zeros(tile, policy.layout.actions.size), torch.zeros(tile)]
    draws = torch.zeros(1, dtype=torch.int64)

    steps = Steps(threads=1)
    with torch.no_grad(), torch.random.fork_rng([]), Recording(steps, draws[0]):
        for result, values in zip(results, memory.step(policy.act, rows, rows.get("seat")), strict=False):
            result.copy_(values)
    made = [step for step in steps.made if not isinstance(step, InTorch)]
    if len(made) < len(steps.made):
        return None

    weights = list(policy.state_dict().values())
    filled_later = {steps.buffer_of(tensor) for tensor in (*weights, *results, *memory.arrays.values())}
    by_tile = {steps.buffer_of(tensor) for tensor in (*rows.values(), *results)}
    steps.buffer_of(draws)
    offsets, size = steps.lay_out_scratch()
    constants = {}
    for number, buffer in enumerate(steps.buffers):
        if buffer.kept is not None:
            copies = tiles if number in by_tile else 1
            if number not in filled_later:
                constants[size] = (
                    torch.empty(0, dtype=torch.uint8).set_(buffer.kept).numpy().tobytes() * copies
                )
            offsets[number], size = size, size + spaced(copies * buffer.size)

    def placed(tensor: Tensor) -> Placed:
        number, width = steps.buffer_of(tensor), tensor.element_size()
        shape = (tiles * tile, *tensor.shape[1:]) if number in by_tile else tuple(tensor.shape)
        offset = offsets[number] + width * int(tensor.storage_offset())
        return Placed(shape, DTYPES[tensor.dtype], offset, tuple(width * own for own in tensor.stride()))

    return ActingProgram(
        compile_kernels(steps.kernels, threaded=False),
        made,
        tile,
        size,
        offsets=[offsets[number] for number in range(len(steps.buffers))],
        advances=[buffer.size * (number in by_tile) for number, buffer in enumerate(steps.buffers)],
        constants=constants,
        weights=list(map(placed, weights)),
        rows={name: placed(tensor) for name, tensor in rows.items()},
        results=list(map(placed, results)),
        carry={name: placed(tensor) for name, tensor in memory.arrays.items()},
        draws=placed(draws),
    )
