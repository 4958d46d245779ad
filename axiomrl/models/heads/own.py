"""An action distribution of the user's, and what makes it fit where ours does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from axiomrl.envs.spaces.actions import ActionLayout
from axiomrl.errors import SettingsError
from axiomrl.models.heads.distributions import Distribution
from axiomrl.models.layers import joined


class Head(nn.Module):
    """A distribution over actions, for `--head`. It is built as `head(features, actions, **head_kwargs)`.

    `features` is the width of its input. An action is a row of `actions.size` numbers: the index of each of
    the choices in `actions.choice_sizes`, and then `actions.continuous_size` Box values, with -1 and 1 at
    their bounds. A `mask` is None, or has a flag [N, options] for each option of each choice in turn.
    """

    def sample(self, features: Tensor, mask: Tensor | None, greedy: bool) -> Tensor:
        """Draws actions [N, size] for features [N, F], by torch's own generator, unless it is greedy."""
        raise NotImplementedError

    def evaluate_actions(
        self, features: Tensor, mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities [N] of those actions [N, size], which are floats, and the entropies [N]."""
        raise NotImplementedError

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        """What `Agent.probabilities` and an export's `--distribution` give. Nothing else needs it."""
        raise SettingsError(f"the head {type(self).__name__} has no method `distribution` to give that")


class UserHead(nn.Module):
    """Gives a `Head` the methods of `ActionHead`. Acting and learning share its log-probabilities."""

    def __init__(self, network: Head, actions: ActionLayout) -> None:
        super().__init__()
        self.network = network
        self._sizes = actions.choice_sizes

    def act(
        self, features: Tensor, mask: Tensor | None, rng: torch.Generator | None, greedy: bool
    ) -> tuple[Tensor, Tensor]:
        mask = None if mask is None else self._never_empty(mask)
        with _drawing_from(rng):
            action = self.network.sample(features, mask, greedy).float()
        if torch.compiler.is_compiling():  # an export has no use for the log-probabilities
            return action, torch.zeros_like(action[:, 0])
        return action, self.network.evaluate_actions(features, mask, action)[0]

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        return self.network.distribution(features, None if mask is None else self._never_empty(mask))

    def evaluate_actions(
        self, outputs: Sequence[Tensor], mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`outputs` holds the features. Each action is made legal, since padding may hold any."""
        if mask is not None:
            mask = self._never_empty(mask) | taken_options(action, self._sizes)
        return self.network.evaluate_actions(outputs[0], mask, action)

    def _never_empty(self, mask: Tensor) -> Tensor:
        """A choice with no legal option, as in a final observation, may take any."""
        return joined([flags | ~flags.any(1, keepdim=True) for flags in mask.split(list(self._sizes), 1)], 1)


def taken_options(action: Tensor, sizes: Sequence[int]) -> Tensor:
    """Flags [N, options] of what actions [N, size] chose, laid out as a mask is."""
    options = (torch.arange(size, device=action.device) for size in sizes)
    return joined([action[:, choice, None] == own for choice, own in enumerate(options)], 1)


@contextmanager
def _drawing_from(rng: torch.Generator | None) -> Iterator[None]:
    """Lends a generator's state to torch's default one, so that a run's seeds hold for the user's draws."""
    if rng is None:
        yield
        return
    default = torch.default_generator
    if rng.device.type == "cuda":
        default = torch.cuda.default_generators[rng.device.index or 0]
    kept = default.get_state()
    default.set_state(rng.get_state())
    try:
        yield
    finally:
        rng.set_state(default.get_state())
        default.set_state(kept)
