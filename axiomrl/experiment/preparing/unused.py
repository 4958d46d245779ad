"""Warns of settings that the user gave, and that this run has no use for."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.own_settings import used_settings
from axiomrl.config.settings import Config, declared, flag, having
from axiomrl.config.traits import Trait, Unused
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.action_values import BoundedPolicy, SquashedPolicy
from axiomrl.models.policy import ActorCriticPolicy

log = logging.getLogger(__name__)

Reasons = Iterator[tuple[Iterable[str], str]]  # settings, and why they have no effect


def warn_of_unused(
    config: Config, asked: Config, earlier: Config | None, algorithm: type[Algorithm], policy_map: PolicyMap
) -> None:
    """A value that is the default, or that the run had already, gets no warning: a config.yaml holds all."""
    usual = earlier or Config()
    given = {name for name in asked.model_fields_set if getattr(asked, name) != getattr(usual, name, None)}
    flags = defaultdict(list)
    for names, why in _unused(config, algorithm, policy_map):
        for name in filter(given.__contains__, names):
            given.remove(name)
            flags[why].append(flag(name))
    for why, named in flags.items():
        log.warning("%s %s no effect: %s.", " and ".join(named), "have" if named[1:] else "has", why)


def _unused(config: Config, algorithm: type[Algorithm], policy_map: PolicyMap) -> Reasons:
    # A user's class may read any setting, unless it says which.
    if config.algo in BUILT_IN_ALGORITHMS or "uses" in vars(algorithm):
        used = used_settings(algorithm)
        yield sorted({*having(Trait.OF_ALGORITHMS)} - used.keys()), f"{config.algo} has no use for that"
        for name, uses in used.items():
            if uses.unused and uses.unused.when(config):
                yield [name], uses.unused.why
    if config.algo in BUILT_IN_ALGORITHMS:
        yield from _unused_by_the_network(config, algorithm, policy_map)
    for name, unused in declared(Unused, config.algo).items():
        if unused.when(config):
            yield [name], unused.why


def _unused_by_the_network(config: Config, algorithm: type[Algorithm], policy_map: PolicyMap) -> Reasons:
    network = algorithm.network_for(policy_map.layouts[0])
    critic = config.of_critic()
    # Twin critics have MLPs of their own, whatever the encoder is.
    has_twins = issubclass(network, BoundedPolicy) or "critic_hidden" in used_settings(algorithm)
    has_critic = has_twins or (issubclass(network, ActorCriticPolicy) and config.critic != "shared")
    has_vectors = any(not part.is_spatial for layout in policy_map.layouts for part in layout.read_parts)

    def has_mlp(encoder: str) -> bool:
        return ":" not in encoder and (encoder in ("mlp", "set") or has_vectors)

    critic_has_mlp = has_twins or (has_critic and has_mlp(critic.encoder))
    if not has_critic:
        of_critic = ("critic_hidden", "critic_layer_norm", "critic_encoder", "critic_encoder_kwargs")
        yield of_critic, "there is no separate critic"
    if not issubclass(network, BoundedPolicy):
        yield ("squash",), f"{config.algo} has no actor whose actions tanh bounds"
    if not critic_has_mlp:
        yield ("critic_hidden",), "the critic's encoder has no MLP of ours"
    if not has_mlp(config.encoder) and (not critic_has_mlp or config.critic_hidden is not None):
        yield ("hidden",) if critic_has_mlp else ("hidden", "activation"), "the encoder has no MLP of ours"
    if ":" in config.encoder and ":" in critic.encoder:
        yield ("layer_norm",), "the encoder is your own"
    if not issubclass(network, ActorCriticPolicy | SquashedPolicy):
        yield ("reopen_exploration",), f"{config.algo} explores afresh in any new run"
    if not policy_map.has_images and config.encoder in ("nature", "resnet", "minatar"):
        yield ("encoder",), "the observation has no image"
    if config.head:
        yield ("initial_std", "std_speed"), "the head is your own"
    elif not any(layout.actions.continuous_size for layout in policy_map.layouts):
        yield ("initial_std", "std_speed"), "there are no Box actions"
    elif issubclass(network, SquashedPolicy):
        yield ("initial_std", "std_speed"), f"{config.algo} learns its noise for each state"
