"""Calls the function that `--extra-loss` names, and checks what it gives."""

import inspect
from collections.abc import Mapping

from torch import Tensor

from axiomrl.models.policy import ActorCriticPolicy, PolicyOutput, Tensors
from axiomrl.usercode.importing import import_object


class ExtraLoss:
    """`function(policy, batch, output)`, which also gets the actor's `features` if it has that parameter."""

    def __init__(self, path: str) -> None:
        self.function = import_object(path)
        parameter = inspect.signature(getattr(self.function, "forward", self.function)).parameters.get(
            "features"
        )
        self.takes_features = parameter is not None and parameter.default in (parameter.empty, None)

    def terms(
        self, policy: ActorCriticPolicy, batch: Tensors, output: PolicyOutput, features: Tensor | None
    ) -> Tensors:
        """Each [T, B], by the name that its mean is logged under."""
        given = self.function(policy, batch, output, **{"features": features} if self.takes_features else {})
        named = (
            {f"extra_loss/{name}": each for name, each in given.items()}
            if isinstance(given, Mapping)
            else {"extra_loss": given}
        )
        rows = output.value.shape
        for name, term in named.items():
            if not isinstance(term, Tensor) or term.shape not in ((), rows):
                found = tuple(term.shape) if isinstance(term, Tensor) else type(term).__name__
                what = name.replace("extra_loss", "the extra loss").replace("/", "'s term ", 1)
                raise ValueError(f"{what} must be a scalar tensor or one of {tuple(rows)}, not {found}")
        return {name: term.expand(rows) for name, term in named.items()}
