"""Refuses a network of the user's that would be bypassed, or left untrained."""

from collections.abc import Iterator

from axiomrl.algorithms import BC, DAGGER, IQL
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.errors import SettingsError
from axiomrl.models.action_values import POLICIES
from axiomrl.models.heads.distributions import ActionHead, Categorical, Gaussian
from axiomrl.models.policy import Policy
from axiomrl.runtime.job import apart, new_policy

HEADS = (ActionHead, Categorical, Gaussian)
# The methods that learn through a policy's `actor` and `head`, and never call its `forward`.
PAST_FORWARD = {BC: "learn", IQL: "learn", DAGGER: "losses"}
# Our algorithms train these, or leave them alone on purpose.
OUR_MODULES = {"actor", "head", "critic", "critics", "value_head", "own_value_head"}


def check_network(config: Config, algorithm: type[Algorithm], layout: Layout, is_new: bool) -> None:
    """A run that `is_new` has stored nothing yet."""
    if not _is_ours(algorithm.network):
        policy = new_policy(algorithm.network_for(layout), layout, config)
        for problem in _problems(config, algorithm, policy, is_new):
            raise SettingsError(f"--algo {config.algo}: {problem}")


def _problems(config: Config, algorithm: type[Algorithm], policy: Policy, is_new: bool) -> Iterator[str]:
    network = type(policy)
    name = network.__name__
    if is_new and network.kind in POLICIES and not vars(network).get("acts_as_its_base"):
        ours = POLICIES[network.kind].__name__
        yield f"{name} needs a `kind` of its own, or its checkpoints would be opened as {ours}"
    for head in policy.modules():
        is_kept = any(
            getattr(type(head), "evaluate_actions", None) is base.evaluate_actions for base in HEADS
        )
        if is_kept and hasattr(head, "judge"):
            yield f"{type(head).__name__}.judge would never be called; rename it to evaluate_actions"
    for base, method in PAST_FORWARD.items():
        is_kept = issubclass(algorithm, base) and _is_ours(getattr(algorithm, method))
        if is_kept and policy.overrides("forward") and (base is DAGGER or not policy.overrides("log_prob")):
            yield f"{base.__name__}.{method} would never call {name}.forward; override `{method}` too"
    if _is_ours(algorithm.__init__) and algorithm.learns_from != "rollouts":
        with apart(0):
            trained = algorithm(policy, config.replace(device="cpu")).optimized_weights()
        for place, weight in policy.named_parameters():
            if weight.requires_grad and weight not in trained and place.partition(".")[0] not in OUR_MODULES:
                yield (
                    f"no optimizer would train {name}.{place}; put it into the policy's actor, head or "
                    "critics, or give it to `optimizer_of`"
                )


def _is_ours(code: object) -> bool:
    return code.__module__.startswith("axiomrl.")
