"""Builds an actor-critic policy's head, and holds one of the user's to the contract of `Head`."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Layout
from axiomrl.errors import SettingsError
from axiomrl.models.contracts import agree, described, failure_in, misfit
from axiomrl.models.encoders import built_with_kwargs, in_eval_mode
from axiomrl.models.heads.distributions import ActionHead
from axiomrl.models.heads.own import Head, UserHead, taken_options
from axiomrl.usercode.importing import import_object

TRIAL_ROWS = 37  # a prime, which is unlikely to be the size of another axis too
MOST_SUMMED = 4096  # actions, whose probabilities are added up
SIGNATURES = {
    "__init__": "features, actions",
    "sample": "features, mask, greedy",
    "evaluate_actions": "features, mask, action",
}


def make_head(features: int, layout: Layout, settings: ModelSettings) -> ActionHead | UserHead:
    """The head for a trunk of so many features."""
    if not (name := settings.head):
        return ActionHead(features, layout.actions, settings)
    make = import_object(name)
    if not (isinstance(make, type) and issubclass(make, Head)):
        raise SettingsError(f"--head {name} must be a subclass of axiomrl.models.Head")
    for method, arguments in SIGNATURES.items():
        if getattr(make, method) is getattr(Head, method):
            raise SettingsError(f"the head {make.__name__} needs a method {method}({arguments})")
    head = built_with_kwargs(f"the head {name}", make, [features, layout.actions], settings.head_kwargs)
    with torch.random.fork_rng([]), torch.enable_grad(), in_eval_mode(head):
        torch.default_generator.manual_seed(0)
        for problem in _problems(head, torch.randn(TRIAL_ROWS, features), layout):
            raise SettingsError(f"the head {make.__name__}: {problem}")
    return UserHead(head, layout.actions)


def _problems(head: Head, features: Tensor, layout: Layout) -> Iterator[str]:
    """Tries the head on made-up features. Each check relies on those before it, so take only the first."""
    sizes, mask = layout.actions.choice_sizes, None
    if layout.mask_source:
        draws = [torch.rand(TRIAL_ROWS, size) for size in sizes]
        mask = torch.cat([draw >= draw.amax(1, keepdim=True) / 2 for draw in draws], 1)
    for greedy in (True, False):
        with torch.no_grad():
            action = _tried(head, "sample", features, mask, greedy)
            yield from _problems_of_actions(action, mask, layout)
            if greedy and not action.equal(_tried(head, "sample", features, mask, True)):
                yield "sample must draw no random numbers when it is greedy"
    yield from _problems_of_evaluation(head, features, mask, action.float())
    if not layout.actions.continuous_size and math.prod(sizes) <= MOST_SUMMED:
        yield from _problems_of_the_sum(head, features[0], None if mask is None else mask[0], sizes)


def _problems_of_actions(action: Any, mask: Tensor | None, layout: Layout) -> Iterator[str]:
    sizes, shape = layout.actions.choice_sizes, [TRIAL_ROWS, layout.actions.size]
    if not (isinstance(action, Tensor) and list(action.shape) == shape):
        yield f"sample must return a tensor [batch, actions.size], here {shape}, and not {described(action)}"
    if not action.isfinite().all():
        yield "sample returns NaN or infinity"
    if not sizes:
        return
    taken = taken_options(action, sizes)
    if (taken.sum(1) != len(sizes)).any():
        yield f"an action must begin with an index for each of the choices {list(sizes)}, counted from 0"
    if mask is not None and (taken & ~mask).any():
        yield "sample takes options that the mask forbids; give those the logit FORBIDDEN_LOGIT"


def _problems_of_evaluation(
    head: Head, features: Tensor, mask: Tensor | None, action: Tensor
) -> Iterator[str]:
    features = features.clone().requires_grad_()
    result = _tried(head, "evaluate_actions", features, mask, action)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        yield f"evaluate_actions must return log-probabilities and entropies, and not {described(result)}"
    for what, values in zip(("the log-probabilities", "the entropies"), result, strict=True):
        yield from misfit(what, values, "batch", (TRIAL_ROWS,))
        if not values.isfinite().all():
            yield f"{what} are not finite" + "; mask with FORBIDDEN_LOGIT, and not -inf" * (mask is not None)
    log_prob, entropy = result
    if not torch.is_inference_mode_enabled():  # in which a user may load a run
        if not log_prob.requires_grad:
            yield "the log-probabilities have no gradient, so nothing could be learned"
        (slopes,) = torch.autograd.grad((log_prob + entropy).sum(), features, materialize_grads=True)
        if not slopes.isfinite().all():
            yield "the gradient of evaluate_actions is not finite"
    if not agree(log_prob, _tried(head, "evaluate_actions", features, mask, action)[0]):
        yield "evaluate_actions gave other results a second time; it must use the given action, and draw none"
    first = _tried(head, "evaluate_actions", features[:2], None if mask is None else mask[:2], action[:2])[0]
    if first.shape != (2,) or not agree(log_prob[:2], first):
        yield "one row's log-probability depends on the others in the batch"


@torch.no_grad()
def _problems_of_the_sum(
    head: Head, features: Tensor, mask: Tensor | None, sizes: tuple[int, ...]
) -> Iterator[str]:
    """Goes through all legal actions for one row of features."""
    actions = torch.tensor(list(product(*map(range, sizes)))).float()
    if mask is not None:
        actions = actions[~(taken_options(actions, sizes) & ~mask).any(1)]
        mask = mask.repeat(len(actions), 1)
    total = _tried(head, "evaluate_actions", features.repeat(len(actions), 1), mask, actions)[0].exp().sum()
    if not agree(total, torch.ones(())):
        yield f"the probabilities of all legal actions add up to {total:.3g}, not to 1"


def _tried(head: Head, name: str, features: Tensor, mask: Tensor | None, last: Any) -> Any:
    try:
        return getattr(head, name)(features, mask, last)
    except Exception as error:
        masks = "None" if mask is None else list(mask.shape)
        raise SettingsError(
            f"the head {type(head).__name__}: {name}({SIGNATURES[name]}) fails on features "
            f"{list(features.shape)} and the mask {masks}. {failure_in(getattr(type(head), name), error)}"
        ) from error
