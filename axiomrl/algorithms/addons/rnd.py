"""Random network distillation (Burda et al. 2019): a pull towards observations that are hard to predict."""

import torch
from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import Addon, with_side_advantages
from axiomrl.algorithms.addons.side_critic import SideCritic, strided_rows
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.device.collectives import masked_mean, share_of_mean, standardized, summed
from axiomrl.envs.spaces.layout import Layout
from axiomrl.models.encoders import UserEncoder, make_encoder
from axiomrl.models.inputs import prepared
from axiomrl.models.layers import initialized
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.prototypes import redraw

EQUAL_WEIGHT = 0.0005  # the --curiosity-weight at which novelty counts as much as the env's return
OUTPUTS, WIDTH = 64, 128
# A target is the sine of this many times a network's output. A smooth one can be predicted from afar.
FREQUENCY = 3
STEPS, ROWS = 16, 256  # the predictor's gradient steps for each batch, and the rows of each
REMEMBERED_BATCHES, MOST_REMEMBERED_ROWS, MOST_REMEMBERED_BYTES = 128, 16_384, 100_000_000
FADE_BEGINS, FADE_ENDS = 0.4, 0.8  # shares of the run, whose end is left to the env's reward alone


class PastRows(nn.Module):
    """A sample of the latest batches' observations. A checkpoint does not keep it."""

    batches: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        row_bytes = sum(values.nbytes for values in layout.empty_rows(1).values())
        self._block = max(
            1, min(MOST_REMEMBERED_ROWS, MOST_REMEMBERED_BYTES // row_bytes) // REMEMBERED_BATCHES
        )
        blank = layout.empty_rows(self._block * REMEMBERED_BATCHES)
        self._names = {name: f"field{place}" for place, name in enumerate(blank)}
        for name, values in blank.items():
            self.register_buffer(self._names[name], torch.from_numpy(values), persistent=False)
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64), persistent=False)

    def add(self, batch: Tensors) -> None:
        picked = self._below(batch["valid"].numel(), self._block)
        places = self.batches % REMEMBERED_BATCHES * self._block + torch.arange(
            self._block, device=picked.device
        )
        for name, buffer in self._names.items():
            self.get_buffer(buffer).index_copy_(0, places, batch[name].flatten(0, 1)[picked])
        self.batches += 1

    def sample(self, count: int) -> Tensors:
        picked = self._below(self.batches.clamp(max=REMEMBERED_BATCHES) * self._block, count)
        return {name: self.get_buffer(buffer)[picked] for name, buffer in self._names.items()}

    def _below(self, limit: int | Tensor, count: int) -> Tensor:
        """So many random indices. Unlike `randint`, it can take its limit from the device."""
        return (torch.rand(count, dtype=torch.float64, device=self.batches.device) * limit).long()


class Curiosity(Addon):
    """A `predictor` learns the outputs of a fixed random `target`. Both are kept by the algorithm.

    It learns from past observations too. Otherwise it forgets where the agent has been, and sends it back.
    For an algorithm that `has_advantages`, a second critic learns the novelty, as in the paper.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        policy = algorithm.policy
        self.target = algorithm.own(_network(policy, (WIDTH,)).requires_grad_(False))
        self.predictor = algorithm.own(_network(policy, (WIDTH, WIDTH)))
        self._optimizer = algorithm.optimizer_of(self.predictor)
        self._past = PastRows(policy.layout).to(algorithm.device)
        self.critic = SideCritic(algorithm, "curiosity_value_loss") if algorithm.has_advantages else None
        self.network = nn.ModuleList([self._past, *filter(None, [self.critic])])
        self.optimizers = [self.critic.optimizer] if self.critic else []
        self._fade = torch.ones((), device=algorithm.device)

    def before_update(self, batch: Tensors, progress: float) -> Tensors:
        self._fade.fill_(min(1, max(0, (FADE_ENDS - progress) / (FADE_ENDS - FADE_BEGINS))))
        return batch

    def prepared(self, batch: Tensors) -> Tensors:
        """Adds novelty in proportion to the env's own signal, so that the env's units do not matter."""
        settings, novelty = self._algorithm.settings, self.novelty(batch)
        self._learn(batch)
        weight = settings.curiosity_weight / EQUAL_WEIGHT * self._fade
        if self.critic:
            return with_side_advantages(batch, weight * self.critic.advantages(batch, novelty))
        scale = getattr(self._algorithm.policy, "returns", None) if settings.normalize_returns else None
        size = scale.std * (scale.count > 0) if scale else 1
        # A discounted sum of these is, on average, no larger than the weight times the returns' deviation.
        return batch | {"reward": batch["reward"] + weight * size * (1 - settings.gamma) * novelty}

    @torch.no_grad()
    def novelty(self, batch: Tensors) -> Tensor:
        """The standardised error [T + 1, B] on the observation that each step led to.

        An average step gets 0. So on average, curiosity pays nothing for making an episode longer.
        """
        valid, errors = batch["valid"], torch.empty_like(batch["reward"])
        for rows in strided_rows(batch):
            flat = {name: batch[name][rows].flatten(0, 1) for name in self._algorithm.policy.layout.fields}
            errors[rows] = self.errors(flat).view_as(valid[rows])
        errors = errors.roll(-1, 0)
        return standardized(errors / masked_mean(errors, valid).clamp(min=1e-12), valid).where(valid, 0)

    def errors(self, rows: Tensors) -> Tensor:
        """The predictor's mean squared errors [N] on rows [N, ...]."""
        parts = prepared(self._algorithm.policy.observed_inputs, rows)
        return (self.predictor(parts) - (FREQUENCY * self.target(parts)).sin()).square().mean(1)

    def _learn(self, batch: Tensors) -> None:
        self._past.add(batch)
        count = min(ROWS, 1 + batch["valid"].numel() // STEPS)
        for _ in range(STEPS):
            errors = self.errors(self._past.sample(count))[None]
            loss = share_of_mean(errors, torch.ones_like(errors, dtype=torch.bool))
            self._algorithm.descend(self._optimizer, loss, curiosity_loss=summed(loss)[0])


def _network(policy: Policy, hidden: tuple[int, ...]) -> nn.Module:
    changes = {"hidden": hidden, "activation": "relu", "layer_norm": False}
    encoder, size = make_encoder(policy.observed_inputs, policy.settings.model_copy(update=changes))
    if isinstance(encoder, UserEncoder):  # Otherwise the predictor would start as a copy of its target.
        redraw(encoder)
    return nn.Sequential(encoder, initialized(nn.Linear(size, OUTPUTS)))
