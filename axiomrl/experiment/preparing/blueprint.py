"""Works out all that the engine needs to know of a run, and refuses one that does not fit this machine."""

from functools import partial

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.offline import STEPS_PER_UPDATE
from axiomrl.config.settings import Config
from axiomrl.envs.source import EnvSource
from axiomrl.experiment.preparing import limits, placement
from axiomrl.models.flat import FlatWeights
from axiomrl.models.numpy_policy.policy import NumpyPolicy
from axiomrl.replay.store import Replay
from axiomrl.runtime.job import new_policy
from axiomrl.sampling.pipeline import Blueprint


def blueprint_of(config: Config, source: EnvSource, algorithm: type[Algorithm], asked: set[str]) -> Blueprint:
    config, plan = placement.resolve(config, source, algorithm, asked)
    limits.check_resources(Blueprint(config, plan, source))  # before a huge network is built for it
    policy_map = source.policy_map
    policies = [new_policy(algorithm.network, layout, config) for layout in policy_map.roles.values()]
    replayed = policy_map.layouts if algorithm.learns_from == "replay" else []
    blueprint = Blueprint(
        config,
        plan,
        source,
        state_size=policies[0].state_size,
        weight_shapes=tuple(FlatWeights(policy).shapes for policy in policies) * policy_map.members,
        make_numpy_policy=partial(NumpyPolicy, config)
        if placement.acts_in_numpy(config, policy_map)
        else None,
        learner_bytes=sum(
            Replay.size_in_bytes(each, config.replay_size, config.frame_stack) for each in replayed
        ),
        offline_steps=STEPS_PER_UPDATE * (config.batch_size or 0) if config.dataset else 0,
    )
    limits.check_resources(blueprint)
    return blueprint
