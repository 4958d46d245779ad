"""Works out all that the engine needs to know of a run, and refuses one that does not fit this machine."""

from functools import partial

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.offline import STEPS_PER_UPDATE
from axiomrl.buffers.replay import Replay
from axiomrl.config.settings import Config
from axiomrl.engine.pipeline import Blueprint
from axiomrl.envs.source import EnvSource
from axiomrl.experiment.job import new_policy
from axiomrl.experiment.preparing import limits, placement
from axiomrl.models.flat import FlatWeights
from axiomrl.models.twin import Twin


def blueprint_of(config: Config, source: EnvSource, algorithm: type[Algorithm], asked: set[str]) -> Blueprint:
    config, plan = placement.resolve(config, source, algorithm, asked)
    limits.check_resources(Blueprint(config, plan, source))  # before a huge network is built for it
    roster = source.roster
    policies = [new_policy(algorithm.network, layout, config) for layout in roster.roles.values()]
    replayed = roster.layouts if algorithm.learns_from == "replay" else []
    blueprint = Blueprint(
        config,
        plan,
        source,
        state_size=policies[0].state_size,
        weight_shapes=tuple(FlatWeights(policy).shapes for policy in policies) * roster.members,
        make_twin=partial(Twin, config) if placement.acts_in_numpy(config, roster) else None,
        learner_bytes=sum(
            Replay.size_in_bytes(each, config.replay_size, config.frame_stack) for each in replayed
        ),
        offline_steps=STEPS_PER_UPDATE * (config.batch_size or 0) if config.dataset else 0,
    )
    limits.check_resources(blueprint)
    return blueprint
