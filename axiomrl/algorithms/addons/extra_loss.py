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
        self.names: list[str] = []  # that its terms are logged under, known from the first call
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
        self.names = self.names or list(terms)
        if terms.keys() != set(self.names):
            raise ValueError(
                f"the extra loss must always give the same terms, not {[*terms]} after {self.names}"
            )
        return [terms[name].expand(rows) for name in self.names]
