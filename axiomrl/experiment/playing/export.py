"""Writes a policy to a file that runs without AxiomRL, and checks that file against the live policy."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.config.extras import load_feature
from axiomrl.envs.observations import MASK_KEY
from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.playing.agent import trained_policy
from axiomrl.models.deployed import Deployed
from axiomrl.models.inputs import Input
from axiomrl.models.policy import Policy, Tensors
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.folder import replacing

Served = Callable[[list[np.ndarray]], list[np.ndarray]]
CHECKED_BATCHES = (1, 2, 29, 224)
LARGEST_BATCH = 2**31 - 1  # torch 2.6 needs a bound
TOLERANCE = 1e-3
MOST_TIES = 2  # rows in which two options are so close that rounding picks the other


def export(checkpoint: Checkpoint, output: Path, index: int = 0) -> Deployed:
    """If the check fails, `output` stays as it was."""
    suffix = output.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise SettingsError(f"--output must end in .onnx or .pt2, not {output.name}")
    write = load_feature("onnx") if suffix == ".onnx" else _write_pt2
    policy, deployed = trained_policy(checkpoint, index), Deployed(trained_policy(checkpoint, index)).eval()
    with replacing(output) as draft, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        example = tuple(_inputs(deployed, _made_up_rows(policy, 3)))
        any_batch = {0: torch.export.Dim("batch", min=1, max=LARGEST_BATCH)}
        try:
            served = write(deployed, example, ((any_batch,) * len(example),), draft)
        except RuntimeError as error:  # as a user's encoder can cause
            raise RunError(f"torch could not export this network: {error}") from error
        if sum(_differing_rows(policy, deployed, served, size) for size in CHECKED_BATCHES) > MOST_TIES:
            raise RunError(
                f"the exported policy does not act as the live one does, so {output} was not written"
            )
    return deployed


def _write_pt2(deployed: Deployed, example: tuple[Tensor, ...], shapes: Any, file: Path) -> Served:
    # Its warning about channels-last weights concerns GPUs alone.
    with file.open("wb") as stream, warnings.catch_warnings(action="ignore"):
        torch.export.save(torch.export.export(deployed, example, dynamic_shapes=shapes), stream)
    with file.open("rb") as stream:
        module = torch.export.load(stream).module()
    return lambda inputs: [each.numpy() for each in module(*map(torch.from_numpy, inputs))]


def _differing_rows(policy: Policy, deployed: Deployed, served: Served, size: int) -> int:
    rows = _made_up_rows(policy, size)
    action, _, state = policy.act(rows, greedy=True)
    live = policy.layout.actions.decode(action.numpy())
    live += [] if state is None else [state[:, : deployed.state_size].numpy()]
    agrees = np.ones(size, bool)
    for ours, theirs in zip(live, served([each.numpy() for each in _inputs(deployed, rows)]), strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return max(size, MOST_TIES + 1)
        agrees &= np.isclose(ours, theirs, TOLERANCE, TOLERANCE).reshape(size, -1).all(1)
    return size - int(agrees.sum())


def _inputs(deployed: Deployed, rows: Tensors) -> list[Tensor]:
    own = rows | {"state": rows["state"][:, : deployed.state_size].clone()}
    return [own[field] for field in deployed.fields]


def _made_up_rows(policy: Policy, size: int) -> Tensors:
    """No env is needed, so that a policy can be exported where its simulator is not installed."""
    rows = {each.part.field: _made_up(each, size) for each in policy.all_inputs}
    if policy.layout.mask_source:
        draws = [torch.rand(size, options) for options in policy.layout.actions.choice_sizes]
        rows[MASK_KEY] = torch.cat([each >= each.amax(1, keepdim=True) / 2 for each in draws], 1)
    return rows | {
        "state": 2 * torch.rand(size, policy.state_size) - 1,
        "final": torch.zeros(size, dtype=torch.bool),
    }


def _made_up(source: Input, size: int) -> Tensor:
    part = source.part
    shape, dtype = (size, *part.shape), getattr(torch, part.dtype)
    if part.sizes:
        drawn = (torch.rand(size, len(part.sizes)) * torch.tensor(part.sizes)).long()
        return (drawn + torch.tensor(part.starts)).view(shape)
    if part.kind == "image":
        return (
            (torch.rand(shape) * (part.scale or 1)).round(decimals=0 if dtype is torch.uint8 else 6).to(dtype)
        )
    # From usual values to ones far enough out that normalisers and actions saturate.
    values = torch.randn(shape) * torch.logspace(0, 1.5, size).view(size, *[1] * len(part.shape))
    values = source.normalizer.restore(values) if source.normalizer else values
    return (values.clamp(0, 255) if dtype is torch.uint8 else values).to(dtype)
