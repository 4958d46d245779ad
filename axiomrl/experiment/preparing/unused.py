"""Warns of settings that the user gave, and that this run has no use for."""

import logging
from collections.abc import Iterator

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config, ReplaySettings, flag
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.policy_map import PolicyMap

log = logging.getLogger(__name__)

OF_ROLLOUTS = ("minibatches", "epochs", "gae_lambda", "clip", "entropy_weight", "value_weight", "kl_stop")
OF_THE_CRITIC = ("critic_hidden", "critic_encoder", "critic_encoder_kwargs")
OF_ONE_ALGORITHM = {
    "dqn": ("exploration_share", "final_exploration"),
    "iql": ("expectile", "advantage_scale"),
}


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
            and getattr(asked, name) != getattr(usual, name)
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
        yield from _by_the_algorithm(config, algorithm)
        yield from _by_the_network(config, algorithm, policy_map)
    features = {
        "--rnn": (config.rnn != "none", ("rnn_size",)),
        "--lr-schedule kl": (config.lr_schedule == "kl", ("kl_target",)),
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


def _by_the_algorithm(config: Config, algorithm: type[Algorithm]) -> Iterator[tuple[tuple[str, ...], str]]:
    if algorithm.learns_from == "rollouts":
        yield tuple(ReplaySettings.model_fields), f"{config.algo} has no replay"
    else:
        yield OF_ROLLOUTS, f"{config.algo} learns from replay"
    for owner, names in OF_ONE_ALGORITHM.items():
        if config.algo != owner:
            yield names, f"that is for {owner}"
    if config.algo in ("a2c", "impala"):
        yield ("clip",), f"{config.algo} does not clip its ratios"


def _by_the_network(
    config: Config, algorithm: type[Algorithm], policy_map: PolicyMap
) -> Iterator[tuple[tuple[str, ...], str]]:
    kind, critic = algorithm.network.kind, config.of_critic()
    has_twins = kind in ("squashed", "noisy") or config.algo == "iql"  # whose MLPs follow any encoder
    has_critic = has_twins or (kind == "actor-critic" and config.critic != "shared")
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
    if not policy_map.has_images and config.encoder in ("nature", "resnet", "minatar"):
        yield ("encoder",), "the observation has no image"
    if not any(layout.actions.continuous_size for layout in policy_map.layouts):
        yield ("initial_std", "std_speed"), "there are no Box actions"
    elif kind == "squashed":
        yield ("initial_std", "std_speed"), f"{config.algo} learns its noise for each state"
