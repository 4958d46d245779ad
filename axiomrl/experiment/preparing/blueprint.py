"""Works out all that a run's pipeline is made from, and refuses one that does not fit this machine."""

import logging

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.off_policy import OffPolicy
from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.experiment.preparing import limits, placement
from axiomrl.experiment.preparing.acting_place import acts_sooner_in_workers
from axiomrl.experiment.preparing.balance import balanced, can_balance, time_costs
from axiomrl.experiment.preparing.refusals import check_extra_fields
from axiomrl.models.encoders import DROPOUT, layers_in_training
from axiomrl.models.summary import summary
from axiomrl.models.weights import FlatWeights
from axiomrl.runtime.job import new_policy
from axiomrl.sampling.acting_program import acting_programs
from axiomrl.sampling.pipeline import Blueprint
from axiomrl.storage.datasets import dataset_size

log = logging.getLogger(__name__)


def blueprint_of(config: Config, source: EnvSource, algorithm: type[Algorithm], asked: set[str]) -> Blueprint:
    """Chooses the placement and sizes the shared memory. `asked` names the settings that the user gave."""
    threads = config.learner_threads
    is_acting_free = config.inference == "auto" and not (config.inference_workers or config.inference_devices)
    config, plan = placement.resolve(config, source, algorithm, asked)
    limits.check_resources(Blueprint(config, plan, source))  # before a huge network is built for it
    policy_map = source.policy_map
    with limits.weights_that_fit(policy_map.members):
        policies = [
            new_policy(algorithm.network_for(layout), layout, config) for layout in policy_map.roles.values()
        ]
    for name, policy in zip(policy_map.roles, policies, strict=True):
        log.info("%s", summary(policy, name if len(policies) > 1 else ""))
    steps = config.minibatches * len(policy_map.names) if algorithm.learns_from == "rollouts" else 1
    limits.check_activations(config, policies[0], (config.batch_size or 0) // steps)
    if layers_in_training(policies[0], DROPOUT) and algorithm.learns_from == "rollouts":
        log.warning("The network's dropout is turned off, since it must learn from the policy that acted.")
    extra_fields = [algorithm.extra_field_shapes(policy) for policy in policies]
    check_extra_fields(config, policy_map, extra_fields, policies[0].carried)
    replay_bytes = 0
    if issubclass(algorithm, OffPolicy):
        replay_bytes = policy_map.members * sum(algorithm.replay_bytes(policy, config) for policy in policies)
    dataset_bytes = policy_map.members * dataset_size(config, policy_map.layouts[0]) if config.dataset else 0
    config = config.replace(replay_device=placement.replay_device(config, replay_bytes + dataset_bytes))
    if is_acting_free and acts_sooner_in_workers(config, plan, policy_map, policies[0]):
        config = config.replace(inference="local", inference_workers=None)
        plan = placement.plan_of(config, source, algorithm)
    is_compiled = placement.acts_compiled(config, policy_map) and not (config.ray or config.is_offline)
    if can_balance(config, source, algorithm):
        costs = time_costs(config, source, policies[0], is_compiled)
        config = balanced(config, costs, algorithm.synchronous, policy_map.has_images, threads)
        plan = placement.plan_of(config, source, algorithm)
    on_host = config.device == "cpu" or config.replay_device == "cpu"
    blueprint = Blueprint(
        config,
        plan,
        source,
        carried=policies[0].carried,
        weight_shapes=tuple(FlatWeights(policy).shapes for policy in policies) * policy_map.members,
        acting_programs=acting_programs(policies, plan) * policy_map.members if is_compiled else (),
        learner_bytes=replay_bytes if on_host else 0,
        replay_bytes=replay_bytes,
        extra_fields=extra_fields[0],
    )
    limits.check_resources(blueprint)
    return blueprint
