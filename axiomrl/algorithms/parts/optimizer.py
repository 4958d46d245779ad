"""Adam or Muon, with gradient clipping and a learning-rate schedule, none of which makes the host wait."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from axiomrl.algorithms.parts.muon import muon_matrices, muon_step
from axiomrl.config.settings import OptimizerSettings
from axiomrl.device.collectives import summed

KL_STEP = 1.5
LOWEST_KL_FACTOR, HIGHEST_KL_FACTOR = 0.01, 30.0


class Optimizer:
    """Uses the function of torch's fused Adam, since `torch.optim.Adam` doubles the time of start-up."""

    def __init__(self, model: nn.Module, settings: OptimizerSettings, momentum: float = 0.9) -> None:
        self.settings = settings
        self._momentum = momentum
        self.parameters: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        device = self.parameters[0].device
        self._means = [torch.zeros_like(weight) for weight in self.parameters]
        self._squares = [torch.zeros_like(weight) for weight in self.parameters]
        self._counts = [torch.zeros((), device=device) for _ in self.parameters]
        matrices = muon_matrices(model, settings.optimizer)
        self._of_muon = [weight in matrices for weight in self.parameters]  # `_means` holds their momenta
        self._of_adam = [weight not in matrices for weight in self.parameters]
        # A CUDA graph would keep a plain number as it was at the capture.
        self.lr_tensor = torch.zeros((), device=device)
        self.lr = settings.lr
        self._kl_factor = 1.0
        self.warmup = 0  # steps with a rate of 0, after which it rises over as many again
        self.steps = 0

    @property
    def tensors(self) -> list[Tensor]:
        """Adam's moments and counts."""
        return self._means + self._squares + self._counts

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = value
        self.lr_tensor.fill_(value)

    def schedule(self, progress: float) -> None:
        """Sets the learning rate for an update. `progress` goes from 0 to 1 over the run."""
        remaining = max(0.0, 1 - progress) if self.settings.lr_schedule == "linear" else 1.0
        warmth = min(1, max(0, self.steps / self.warmup - 1)) if self.warmup else 1
        self.lr = self.settings.lr * self._kl_factor * remaining * warmth

    def adapt(self, kl: float) -> None:
        """Steers the kl schedule by the divergence that an update reached."""
        if self.settings.lr_schedule != "kl":
            return
        if kl > 2 * self.settings.kl_target:
            self._kl_factor = max(self._kl_factor / KL_STEP, LOWEST_KL_FACTOR)
        elif kl < self.settings.kl_target / 2:
            self._kl_factor = min(self._kl_factor * KL_STEP, HIGHEST_KL_FACTOR)

    def step(self, loss: Tensor) -> Tensor:
        """Descends the loss, and returns the gradient's norm before clipping.

        The step is skipped if the norm is not finite. It is also skipped if the norm is 0, as it is with no
        valid row, since momentum alone would move the weights.
        """
        return self.apply(loss, self.gradients(loss))

    def gradients(self, loss: Tensor, *others: "Optimizer") -> Sequence[Tensor]:
        """The first half of `step`: a gradient for each parameter, and then for each of the others'."""
        parameters = [weight for optimizer in (self, *others) for weight in optimizer.parameters]
        return torch.autograd.grad(loss, parameters, materialize_grads=True)

    def apply(self, loss: Tensor, own: Sequence[Tensor]) -> Tensor:
        """The second half of `step`."""
        loss, *gradients = summed(loss, *own)
        gradients = [
            # The fused kernel pairs elements by their place in memory.
            gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
            for weight, gradient in zip(self.parameters, gradients, strict=True)
        ]
        with torch.no_grad():
            norm = torch.linalg.vector_norm(torch.stack([*torch._foreach_norm(gradients), loss - loss]))
            excess = (norm / self.settings.max_grad_norm).clamp(min=1)
            is_skipped = (norm / norm).isnan()
            lists = self.parameters, gradients, self._means, self._squares, self._counts
            if any(self._of_muon):
                weights, slopes, momenta = (list(compress(part, self._of_muon)) for part in lists[:3])
                muon_step(weights, slopes, momenta, torch.where(is_skipped, 0, 1 / excess), self.lr_tensor)
            weights, slopes, means, squares, counts = (list(compress(part, self._of_adam)) for part in lists)
            adam(
                weights, slopes, means, squares, [], counts,
                fused=True, lr=self.lr_tensor,
                beta1=self._momentum, beta2=0.999, eps=1e-5, weight_decay=0, amsgrad=False,
                maximize=False, grad_scale=excess, found_inf=is_skipped.float(),
            )  # fmt: skip
        self.steps += 1
        return norm

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: the moments, the steps and the factor of the kl schedule."""
        moments = {"means": self._means, "squares": self._squares, "counts": self._counts}
        return moments | {"kl_factor": self._kl_factor, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Loads the state in place, so that a captured CUDA graph sees the new values."""
        saved = state["means"] + state["squares"] + state["counts"]
        for own, value in zip(self.tensors, saved, strict=True):
            own.copy_(value)
        for mean, count in compress(zip(self._means, self._counts, strict=True), self._of_adam):
            mean.mul_(count > 0)  # Muon's momentum, with no squares to match, would give Adam a huge step
        if self.settings.lr_schedule == "kl":
            self._kl_factor = state["kl_factor"]
        self.steps = state["steps"]
