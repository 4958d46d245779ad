"""Warns of settings that the user gave, and that this run has no use for."""

import logging
from collections.abc import Iterator

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config, flag
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.action_values import BoundedPolicy, SquashedPolicy
from axiomrl.models.policy import ActorCriticPolicy

log = logging.getLogger(__name__)

OF_THE_CRITIC = ("critic_hidden", "critic_encoder", "critic_encoder_kwargs")


def warn_of_unused(
    config: Config, asked: Config, earlier: Config | None, algorithm: type[Algorithm], policy_map: PolicyMap
) -> None:
    """Not of a value that is the default, or that the run had already: a whole config.yaml holds them all."""
    usual, seen = earlier or Config(), set()
    for names, why in _unused(config, algorithm, policy_map):
        given = [
            name
            for name in names
            if name in asked.model_fields_set
            and name not in seen
            and getattr(asked, name) != getattr(usual, name, None)
        ]
        if given:
            seen.update(given)
            log.warning(
                "%s %s no effect: %s.",
                " and ".join(map(flag, given)),
                "has" if len(given) == 1 else "have",
                why,
            )


def _unused(
    config: Config, algorithm: type[Algorithm], policy_map: PolicyMap
) -> Iterator[tuple[tuple[str, ...], str]]:
    if config.algo in BUILT_IN_ALGORITHMS:  # a user's may read any setting
        yield tuple(sorted(algorithm.unread)), f"{config.algo} has no use for that"
        yield from algorithm.unread_under(config).items()
        yield from _by_the_network(config, algorithm, policy_map)
    features = {
        "--rnn": (config.rnn != "none", ("rnn_size",)),
        "--lr-schedule kl": (config.lr_schedule == "kl", ("kl_target",)),
        "--curiosity": (config.curiosity != "none", ("curiosity_weight",)),
        "--hindsight": (config.hindsight, ("hindsight_share",)),
        "--eval-every": (config.eval_every, ("eval_episodes",)),
        "--self-play": (config.self_play, ("keep_opponents", "opponent_every", "opponent_share")),
        "--population": (
            config.population > 1,
            ("population_ranges", "population_metric", "population_every"),
        ),
    }
    yield from (
        (names, f"there is no {feature}") for feature, (is_on, names) in features.items() if not is_on
    )


def _by_the_network(
    config: Config, algorithm: type[Algorithm], policy_map: PolicyMap
) -> Iterator[tuple[tuple[str, ...], str]]:
    network, critic = algorithm.network, config.of_critic()
    # Twin critics have MLPs of their own, whatever the encoder is.
    has_twins = issubclass(network, BoundedPolicy) or "expectile" not in algorithm.unread
    has_critic = has_twins or (issubclass(network, ActorCriticPolicy) and config.critic != "shared")
    parts = [part for layout in policy_map.layouts for part in layout.observations]

    def has_mlp(encoder: str) -> bool:
        return ":" not in encoder and (
            encoder in ("mlp", "set") or any(part.kind != "image" for part in parts)
        )

    critic_has_mlp = has_twins or (has_critic and has_mlp(critic.encoder))
    if not has_critic:
        yield OF_THE_CRITIC, "there is no separate critic"
    if not critic_has_mlp:
        yield ("critic_hidden",), "the critic's encoder has no MLP of ours"
    if not has_mlp(config.encoder) and (not critic_has_mlp or config.critic_hidden is not None):
        yield ("hidden",) if critic_has_mlp else ("hidden", "activation"), "the encoder has no MLP of ours"
    if all(":" in each for each in (config.encoder, critic.encoder)):
        yield ("layer_norm",), "the encoder is your own"
    if not issubclass(network, ActorCriticPolicy | SquashedPolicy):
        yield ("reopen_exploration",), f"{config.algo} explores afresh in any new run"
    if not policy_map.has_images and config.encoder in ("nature", "resnet", "minatar"):
        yield ("encoder",), "the observation has no image"
    if not any(layout.actions.continuous_size for layout in policy_map.layouts):
        yield ("initial_std", "std_speed"), "there are no Box actions"
    elif issubclass(network, SquashedPolicy):
        yield ("initial_std", "std_speed"), f"{config.algo} learns its noise for each state"
