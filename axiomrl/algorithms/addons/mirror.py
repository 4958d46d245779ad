"""Calls the function that `--symmetry` names on stored rows, in the env's own values."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.nests import KeyPath, nested, pick, spell
from axiomrl.envs.spaces.observations import LAST_ACTION, MASK_KEY, ObservationPart
from axiomrl.errors import SettingsError
from axiomrl.models.contracts import failure_in
from axiomrl.models.inputs import with_remainders
from axiomrl.models.policy import Tensors
from axiomrl.usercode.importing import import_object


class Mirror:
    """`function(observation, action)` takes and returns both as the env has them, but as tensors [N, ...].

    History, the last action and masks are mirrored with that same function.
    """

    def __init__(self, settings: Config, layout: Layout, device: torch.device | str = "cpu") -> None:
        self._name = f"--symmetry {settings.symmetry}"
        self._function = import_object(settings.symmetry or "")
        self._layout = layout
        self._device = device
        self._frames = layout.stacked(1)
        self._numbers = [
            [torch.from_numpy(values).to(device) for values in part.numbers] for part in layout.actions.parts
        ]

    def check(self) -> None:
        """Raises SettingsError unless the function takes and gives values of the env's spaces."""
        blank = {name: torch.from_numpy(values) for name, values in self._layout.empty_rows(3).items()}
        action = torch.zeros(3, self._layout.actions.size)
        images = self(blank | {"action": action})
        for error in self._layout.bad_values(images, []).values():
            raise SettingsError(f"{self._name} gives {error}")
        if not images["action"].isfinite().all():
            raise SettingsError(f"{self._name} gives NaN or infinity in an action")
        if self._layout.actions.choice_sizes:
            self._images_of_options()

    def __call__(self, rows: Tensors) -> Tensors:
        """The mirror images of the observations, masks and actions in rows [N, ...]."""
        layout, history = self._layout, self._layout.history
        fields = [stored.field for part in layout.own_parts for stored in part.with_remainders]
        frames = {name: rows[name].flatten(0, 1) if history > 1 else rows[name] for name in fields}
        mirrored, action = self._of_frames(frames, rows["action"].repeat_interleave(history, 0))
        mirrored = {name: mirrored[name].view_as(rows[name]) for name in fields}
        mirrored["action"] = action[history - 1 :: history]
        if layout.last_action:
            newest = {name: values[history - 1 :: history] for name, values in frames.items()}
            reward, has_acted, last = rows[LAST_ACTION].tensor_split([1, 2], 1)
            last = has_acted * self._of_frames(newest, last)[1]
            mirrored[LAST_ACTION] = torch.cat([reward, has_acted, last], 1)
        if layout.mask_source:
            mirrored[MASK_KEY] = rows[MASK_KEY][:, self._source_options]
        return mirrored

    def _of_frames(self, frames: Tensors, action: Tensor) -> tuple[Tensors, Tensor]:
        parts, actions = self._frames.own_parts, self._layout.actions
        observed = {part.path: _as_observed(frames, part) for part in parts}
        taken = []
        for (part, span), numbers in zip(actions.spans, self._numbers, strict=True):
            # Box values are not clipped, since the policy's probability is that of what it drew.
            values = action[:, span] + numbers[0] if part.sizes else action[:, span] * numbers[1] + numbers[0]
            taken.append((values.long() if part.sizes else values.float()).reshape(-1, *part.shape))
        try:
            result = self._function(nested(observed), actions.nested(taken))
        except Exception as error:
            raise SettingsError(
                f"{self._name} fails on a batch of observations and actions, which are tensors. "
                f"{failure_in(self._function, error)}"
            ) from error
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise SettingsError(f"{self._name} must return the observation and the action")
        mirrored: Tensors = {}
        for seen in parts:
            values = self._given(result[0], "observation", seen.path, observed[seen.path])
            mirrored |= with_remainders(seen, values) if seen.remainders else {seen.field: values}
        action = torch.empty_like(action)
        for (part, span), numbers, before in zip(actions.spans, self._numbers, taken, strict=True):
            values = self._given(result[1], "action", part.path, before).reshape(len(action), -1) - numbers[0]
            action[:, span] = values if part.sizes else values / numbers[1].where(numbers[1] != 0, 1)
        return mirrored, action

    def _given(self, nest: Any, root: str, path: KeyPath, like: Tensor) -> Tensor:
        """One part of what the function returned."""
        try:
            values = torch.as_tensor(pick(nest, path))
        except (LookupError, TypeError, RuntimeError):
            raise SettingsError(f"{self._name} returns no tensor for {spell(root, path)}") from None
        if values.shape != like.shape:
            raise SettingsError(
                f"{self._name} returns {spell(root, path)} of the shape {list(values.shape)}, "
                f"and was given {list(like.shape)}"
            )
        return values.to(like).contiguous()

    def _images_of_options(self) -> np.ndarray:
        """The mirrored choices [options, choices] of an action with each option, and 0 for other choices."""
        actions = self._layout.actions
        sizes = actions.choice_sizes
        firsts = np.cumsum([0, *sizes])
        tried = torch.zeros(firsts[-1], actions.size)
        for choice, size in enumerate(sizes):
            tried[firsts[choice] : firsts[choice + 1], choice] = torch.arange(size)
        blank = self._frames.empty_rows(len(tried))
        frames = {name: torch.from_numpy(values).to(self._device) for name, values in blank.items()}
        images = self._of_frames(frames, tried.to(self._device))[1][:, : len(sizes)].long().cpu().numpy()
        if ((images < 0) | (images >= sizes)).any():
            raise SettingsError(f"{self._name} gives an action that is outside its space")
        return images

    @cached_property
    def _source_options(self) -> Tensor:
        """For each option of a mask, the one that it mirrors."""
        images = self._images_of_options()
        firsts = np.cumsum([0, *self._layout.actions.choice_sizes])
        targets: list[int] = []
        for choice, own in enumerate(np.split(images, firsts[1:-1])):
            varied = next(iter(np.flatnonzero(np.ptp(own, axis=0))), choice)
            targets += (firsts[varied] + own[:, varied]).tolist()
        if sorted(targets) != list(range(len(images))):
            raise SettingsError(f"{self._name} must swap options one for one, so that masks can be mirrored")
        return torch.tensor(targets).argsort().to(self._device)


def _as_observed(frames: Tensors, part: ObservationPart) -> Tensor:
    """A copy in the env's own dtype, which the function may change."""
    if not part.remainders:
        return frames[part.field].clone()
    dtype = getattr(torch, part.wide_dtype)
    return torch.stack([frames[stored.field].to(dtype) for stored in part.with_remainders]).sum(0)
