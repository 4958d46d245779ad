"""Calls what `--extra-loss` names, checks what it gives, and holds any weights of its own."""

import inspect
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from axiomrl.algorithms.addons.addon import Addon
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.errors import SettingsError
from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors
from axiomrl.usercode.importing import import_object


class ExtraLoss(Addon):
    """Calls `function(policy, batch, output)`, which also gets the actor's `features` if it takes them.

    If the function is a module with weights to train, the add-on trains a copy of it as its `network`.
    """

    prepares = False
    shares_loss = True

    def __init__(self, algorithm: Algorithm) -> None:
        settings, device = algorithm.settings, algorithm.device
        function = import_object(settings.extra_loss or "")
        function = function() if isinstance(function, type) and issubclass(function, nn.Module) else function
        if isinstance(function, nn.Module) and any(weight.requires_grad for weight in function.parameters()):
            if any(map(nn.parameter.is_lazy, function.parameters())):
                raise SettingsError("the extra loss has a lazy layer; give that layer its input size")
            self.network = function = deepcopy(function).to(device)
            self.optimizers = [Optimizer(function, settings)]
        self.function = function
        self.user_code = [function]
        signature = inspect.signature(getattr(self.function, "forward", self.function))
        features = signature.parameters.get("features")
        self.takes_features = features is not None and features.default in (features.empty, None)

    def terms(
        self, policy: ActorCriticPolicy, batch: Tensors, output: PolicyOutput, features: Tensor | None
    ) -> list[Tensor]:
        """The terms of the loss, each [T, B], in the order of `names`."""
        given = self.function(policy, batch, output, **{"features": features} if self.takes_features else {})
        terms = {"extra_loss": given}
        if isinstance(given, Mapping):
            terms = {f"extra_loss/{name}": term for name, term in given.items()}
        rows = output.value.shape
        for name, term in terms.items():
            if not isinstance(term, Tensor) or term.shape not in ((), rows):
                found = tuple(term.shape) if isinstance(term, Tensor) else type(term).__name__
                what = name.replace("extra_loss", "the extra loss").replace("/", "'s term ", 1)
                raise ValueError(f"{what} must be a scalar tensor or one of {tuple(rows)}, not {found}")
        if not self.names:  # they are known only from the first call
            self._refuse_untrained_weights(policy, list(terms.values()))
            self.names = list(terms)
        if terms.keys() != set(self.names):
            raise ValueError(
                f"the extra loss must always give the same terms, not {[*terms]} after {self.names}"
            )
        return [terms[name].expand(rows) for name in self.names]

    def _refuse_untrained_weights(self, policy: nn.Module, terms: list[Tensor]) -> None:
        trained = {*policy.parameters(), *self.network.parameters()}
        for weight in _weights_behind(terms):
            if weight not in trained:
                raise SettingsError(
                    f"the extra loss uses weights of the shape {list(weight.shape)} that nothing would "
                    "train. Give --extra-loss an nn.Module that holds them, or freeze them with "
                    "requires_grad_(False)."
                )


def _weights_behind(terms: list[Tensor]) -> Iterator[nn.Parameter]:
    """The parameters that those tensors' gradients reach."""
    waiting: list[Any] = [term.view_as(term).grad_fn for term in terms]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf
