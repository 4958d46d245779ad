"""The numbers in a simulator's infos, kept on their device until a rollout ends."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from axiomrl.envs.adapters.infos import is_summed
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.simulator.arrays import as_tensor

NOT_LOGGED = ("log", "final_info", "final_obs", "final_observation", MASK_KEY)
Group = tuple[bool, tuple[str, ...], torch.device]  # whether there is one for each env; names; device


class Infos:
    """Scalars under `log` and `final_info`, and each env's numbers in that, or else in the info itself."""

    def __init__(self, envs: int, summed: tuple[str, ...] = ()) -> None:
        self._envs, self._summed = envs, summed
        self._terms: dict[str, Tensor] = {}  # the sums so far of the episodes under way
        self._steps: dict[Group, list[tuple[int, Tensor]]] = defaultdict(list)

    def restart(self) -> None:
        """Every env begins an episode."""
        self._terms.clear()

    def clear(self) -> None:
        """Begins a rollout."""
        self._steps.clear()

    def add(self, step: int, info: Mapping[str, Any], ended: Tensor, was_reset: Tensor | None = None) -> None:
        """Copies that step's numbers, with one operation for each device that they lie on.

        The flags [N] are of the envs whose episodes it ended, and of those that it only reset.
        """
        scalars = {name: each.mean() if each.ndim else each for name, each in _numbers(info.get("log"))}
        found = dict(_numbers(info.get("final_info", info)))
        shapes = (self._envs,), (self._envs, 1)
        per_env = {name: each.flatten() for name, each in found.items() if each.shape in shapes}
        if "final_info" in info:
            scalars |= {name: each for name, each in found.items() if not each.ndim}
        self._keep(step, False, scalars)
        self._keep(step, True, per_env | (self._added_up(info, ended, was_reset) if self._summed else {}))

    def of_episode(self, step: int, env: int) -> dict[str, float]:
        """The numbers of the episode that ended there."""
        found = {
            name: number
            for (is_per_env, names, _), noted in self._steps.items()
            for at, values in noted
            if at == step
            for name, number in zip(names, (values[:, env] if is_per_env else values).tolist(), strict=True)
        }
        return {name: number for name, number in found.items() if math.isfinite(number)}

    def sums(self, counted: Tensor) -> tuple[dict[str, float], dict[str, int]]:
        """Of each number over the episodes that end where `counted` [T, N] says, and how many those were.

        A scalar counts once for each episode that ended in its step, since a simulator leaves it in place
        afterwards. In a rollout where none ended, that of the last step counts once.
        """
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, int] = defaultdict(int)
        for (is_per_env, names, _), noted in self._steps.items():
            values = torch.stack([each for _, each in noted]).to(counted.device, torch.float64)
            weights = counted[[step for step, _ in noted]]
            if not is_per_env:
                values, weights = values[..., None], weights.sum(1, keepdim=True)
                weights[-1] += ~counted.any()
            weights = weights[:, None] * values.isfinite()
            totals = (values.nan_to_num(0, 0, 0) * weights).sum((0, 2))
            for name, total, count in zip(names, totals.tolist(), weights.sum((0, 2)).tolist(), strict=True):
                if count:
                    sums[name] += total
                    counts[name] += count
        return dict(sums), dict(counts)

    def _added_up(
        self, info: Mapping[str, Any], ended: Tensor, was_reset: Tensor | None
    ) -> dict[str, Tensor]:
        counts = torch.ones_like(ended) if was_reset is None else ~was_reset
        sources = (
            [(info, counts)] if "final_info" not in info else [(info, ~ended), (info["final_info"], ended)]
        )
        for source, counted in sources:
            for key, values in _numbers(source):
                if is_summed(key, self._summed):
                    terms = values.flatten().to(ended.device).nan_to_num(0, 0, 0) * counted
                    self._terms[f"{key}/sum"] = terms + self._terms.get(f"{key}/sum", 0)
        totals, self._terms = self._terms, {name: each * ~ended for name, each in self._terms.items()}
        return totals

    def _keep(self, step: int, is_per_env: bool, numbers: dict[str, Tensor]) -> None:
        for device in {each.device for each in numbers.values()}:
            own = {name: each for name, each in numbers.items() if each.device == device}
            self._steps[is_per_env, tuple(own), device].append((step, torch.stack(list(own.values()))))


def _numbers(info: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """With nested keys joined by slashes. `_key` says which envs gave `key`; the others get NaN."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if key in NOT_LOGGED or str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif _is_numeric(value):
            values, given = as_tensor(value).float(), info.get(f"_{key}")
            if given is not None and values.ndim == 1:
                values = torch.where(
                    as_tensor(given).to(values.device, non_blocking=values.is_cuda), values, torch.nan
                )
            yield f"{prefix}{key}", values


def _is_numeric(value: Any) -> bool:
    """A number, or a list of them. Anything else in an info is the simulator's own business."""
    if isinstance(value, Tensor):
        return math.prod(value.shape[1:]) == 1 and not value.is_complex()
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    return isinstance(value, Real) or (kind in "biuf" and math.prod(value.shape[1:]) == 1)
