"""Writes a policy to a file that runs without AxiomRL, and checks that file against the live policy."""

import json
import math
import warnings
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from axiomrl.config.extras import load_feature
from axiomrl.config.tasks import task_number
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import LAST_REWARD, MASK_KEY, TASK
from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.models import carry
from axiomrl.models.export.deployed import Deployed
from axiomrl.models.inputs import Input
from axiomrl.models.keys import entity_sets
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.prototypes import keeping_prototypes
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.evaluations import Result
from axiomrl.storage.folder import replacing

Served = Callable[[list[np.ndarray]], list[np.ndarray]]
CHECKED_BATCHES = (1, 2, 29, 224)
LARGEST_BATCH = 2**31 - 1  # torch 2.6 needs a bound
MOST_SLOTS = 2**20
TOLERANCE = 1e-3
MOST_TIES = 2  # rows in which two options are so close that rounding picks the other


@keeping_prototypes()
def export(
    checkpoint: Checkpoint,
    output: Path,
    index: int = 0,
    value: bool = False,
    distribution: bool = False,
    evaluation: Result | None = None,
    task: str = "",
) -> Deployed:
    """Writes the file and checks it. If the check fails, `output` stays as it was."""
    suffix = output.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise SettingsError(f"--output must end in .onnx or .pt2, not {output.name}")
    write = load_feature("onnx") if suffix == ".onnx" else _write_pt2
    policy = trained_policy(checkpoint, index)
    number = task_number(policy.layout.tasks, task) if task else None
    deployed = Deployed(trained_policy(checkpoint, index), value, distribution, number).eval()
    with replacing(output) as draft, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        made_up, axes = _made_up_rows(policy, deployed, 3), _free_axes(policy, deployed)
        example = tuple(made_up[field] for field in deployed.fields)
        described = _described(checkpoint, policy.layout, deployed, example, axes)
        described |= {"task": task} if task else {}
        description = json.dumps(described | ({"evaluation": evaluation} if evaluation else {}))
        try:
            served = write(deployed, example, (axes,), draft, description)
        except RuntimeError as error:  # as a user's encoder can cause
            raise RunError(f"torch could not export this network: {error}") from error
        if sum(_differing_rows(policy, deployed, served, size) for size in CHECKED_BATCHES) > MOST_TIES:
            raise RunError(
                f"the exported policy does not act as the live one does, so {output} was not written"
            )
    return deployed


def _free_axes(policy: Policy, deployed: Deployed) -> tuple[dict[int, Any], ...]:
    """The free axes of each input: the batch, and a set's slots, unless a history depends on those."""
    batch = torch.export.Dim("batch", min=1, max=LARGEST_BATCH)
    axes = {field: {0: batch} for field in deployed.fields}
    for number, entity_set in enumerate(entity_sets(policy.layout, policy.settings)):
        slots = torch.export.Dim(f"slots_{number}", min=1, max=MOST_SLOTS)
        for part in deployed.parts:
            if part in entity_set and part.history == 1 and part.shape[0] > 1:
                slots = axes[part.field].setdefault(1, slots)
    return tuple(axes.values())


def _described(
    checkpoint: Checkpoint, layout: Layout, deployed: Deployed, example: tuple[Tensor, ...], axes: Any
) -> dict[str, Any]:
    """The description that an exported file holds. A size of None is free."""
    actions = {}
    for name, part in zip(deployed.output_names, layout.actions.parts, strict=False):
        bounds = {"low": part.low, "high": part.high}
        limits = (
            {"options": part.sizes, "first": part.starts}
            if part.sizes
            else {
                end: [bound if math.isfinite(bound) else None for bound in values]
                for end, values in bounds.items()
            }
        )
        actions[name] = {"shape": [None, *part.shape], "dtype": part.dtype, **limits}
    inputs: dict[str, dict[str, Any]] = {
        name: {
            "shape": [None if axis in free else size for axis, size in enumerate(tensor.shape)],
            "dtype": str(tensor.numpy().dtype),
        }
        for name, tensor, free in zip(deployed.input_names, example, axes, strict=True)
    }
    for name, seen in zip(inputs, deployed.parts, strict=False):
        if (frame := seen.stacked(1)).sizes:
            inputs[name] |= {"options": list(frame.sizes), "first": list(frame.starts)}
        elif frame.id_range:
            inputs[name] |= {"low": frame.id_range[0], "high": frame.id_range[1]}
    if TASK in inputs:
        inputs[TASK]["names"] = list(layout.tasks)
    config = checkpoint.config
    return {
        "env": Path(config.env).name if ".py:" in config.env else config.env,
        "algo": config.algo.rpartition(":")[2],
        "steps": checkpoint.counters.steps,
        "inputs": inputs,
        "actions": actions,
        "outputs": deployed.output_names,
    }


def _write_pt2(
    deployed: Deployed, example: tuple[Tensor, ...], shapes: Any, file: Path, description: str
) -> Served:
    # Its warning about channels-last weights concerns GPUs alone.
    with file.open("wb") as stream, warnings.catch_warnings(action="ignore"):
        # Torch 2.6 is strict by default, and then refuses plain Python such as `dict | dict`.
        program = torch.export.export(deployed, example, dynamic_shapes=shapes, strict=False)
        for module in program.graph_module.modules():
            for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                node.meta.pop("stack_trace", None)  # which names this machine's files
        torch.export.save(program, stream, extra_files={"axiomrl.json": description})
    with file.open("rb") as stream:
        served = torch.export.load(stream).module()
    return lambda inputs: [output.numpy() for output in served(*map(torch.from_numpy, inputs))]


def _differing_rows(policy: Policy, deployed: Deployed, served: Served, size: int) -> int:
    given = _made_up_rows(policy, deployed, size)
    blank = policy.blank_rows(size)  # for what only the critic sees and remembers

    def act_live(rows: Tensors) -> tuple[Tensor, list[Tensor], Tensors]:
        rows = blank | rows
        if deployed.recurrent_size:
            rows["state"] = nn.functional.pad(rows["state"], (0, policy.state_size - deployed.recurrent_size))
        action, _, state = policy.act(rows, greedy=True)
        further = [policy.env_value(rows)] if deployed.with_critic else []
        further += chain(*deployed.distribution(policy.distribution(rows))) if deployed.distribution else []
        held = carry.carried_by(state)
        return (
            action,
            further,
            held
            | ({"state": held["state"][:, : deployed.recurrent_size]} if deployed.recurrent_size else {}),
        )

    (action, further, _), next_carry = carry.step(act_live, *deployed.unpack(given))
    live = [
        *policy.layout.actions.decode(action.numpy()),
        *map(Tensor.numpy, deployed.pack(next_carry) + further),
    ]
    agrees = np.ones(size, bool)
    for ours, theirs in zip(live, served([given[field].numpy() for field in deployed.fields]), strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return max(size, MOST_TIES + 1)
        agrees &= np.isclose(ours, theirs, TOLERANCE, TOLERANCE).reshape(size, -1).all(1)
    return size - int(agrees.sum())


def _made_up_rows(policy: Policy, deployed: Deployed, size: int) -> Tensors:
    """No env is needed, so that a policy can be exported where its simulator is not installed."""
    sources = [
        source for source in policy.all_inputs if source.part in deployed.parts and source.part.root != TASK
    ]
    rows = {source.part.field: _made_up(source, size) for source in sources}
    made_up = {"state": 2 * torch.rand(size, deployed.recurrent_size) - 1}
    for name, (shape, dtype) in deployed.further_carry.items():  # from 0 to 1, which any dtype can hold
        drawn = torch.rand(size, *shape)
        made_up[name] = drawn if dtype.startswith("float") else drawn.round()
    if policy.layout.history > 1:
        made_up |= {name + carry.HISTORY: stack[:, :-1] for name, stack in deployed.as_stored(rows).items()}
        rows = {name: stack[:, -1].clone() for name, stack in rows.items()}
    if policy.layout.last_action:
        action = torch.randint(2, (size, policy.layout.actions.size))
        made_up[carry.ACTION_HISTORY] = torch.cat([torch.ones(size, 1), action], 1) * torch.randint(
            2, (size, 1)
        )
        rows[LAST_REWARD] = torch.randn(size)
    for state in deployed.pack(made_up):
        rows["state"] = state
        if policy.layout.history > 1:  # some episodes have yet to begin
            state[:, -1] = torch.rand(size).round()
    if TASK in deployed.fields:
        rows[TASK] = torch.randint(len(policy.layout.tasks), (size,))
    if policy.layout.mask_source:
        draws = [torch.rand(size, options) for options in policy.layout.actions.choice_sizes]
        rows[MASK_KEY] = torch.cat([draw >= draw.amax(1, keepdim=True) / 2 for draw in draws], 1)
    return rows


def _made_up(source: Input, size: int) -> Tensor:
    part = source.part
    shape, dtype = (size, *part.shape), getattr(torch, part.dtype)
    if part.sizes:
        drawn = (torch.rand(size, len(part.sizes)) * torch.tensor(part.sizes)).long()
        return (drawn + torch.tensor(part.starts)).view(shape)
    if bounds := part.id_range or part.bounds:  # These may index a table, so they must lie in their space.
        return torch.randint(bounds[0], bounds[1] + 1, shape).to(dtype)
    if part.is_flags:
        return torch.rand(shape).round().to(dtype)
    if part.kind == "image":
        return (
            (torch.rand(shape) * (part.scale or 1)).round(decimals=0 if dtype is torch.uint8 else 6).to(dtype)
        )
    # From usual values to ones far enough out that normalisers and actions saturate.
    values = torch.randn(shape) * torch.logspace(0, 1.5, size).view(size, *[1] * len(part.shape))
    if source.needs_remainders:
        normalizer: Any = source.normalizer
        near = values.double() * normalizer.std + normalizer.mean_remainders.double().sum(0)
        if part.wide_dtype.startswith("float"):
            return normalizer.mean + near
        return normalizer.mean.long() + near.round().long()
    values = source.normalizer.restore(values) if source.normalizer else values
    return (values.clamp(0, 255) if dtype is torch.uint8 else values).to(dtype)
