"""Makes an env of each of --tasks, and joins what it learns of them into one source."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from axiomrl.config.settings import Config
from axiomrl.config.tasks import task_configs, task_weights
from axiomrl.envs.adapters.tasks import Task
from axiomrl.envs.making.source import EnvSource, Pace
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.models.transfer import differences, in_order_of
from axiomrl.storage.checkpoints import Checkpoint


def probe_tasks(config: Config, probe: Callable[[Config], EnvSource]) -> EnvSource:
    """`probe` gives the source of one env. Raises SettingsError, with the task's name, for a misfit."""
    if config.vectorize == "native":
        raise SettingsError("--tasks and --vectorize native do not go together: each env changes its task")
    weights = task_weights(config)
    sources: dict[str, EnvSource] = {}
    for name, own in task_configs(config).items():
        try:
            sources[name] = probe(own)
        except SettingsError as error:
            raise SettingsError(f"the task {name}: {error}") from error
    (first_name, first), *others = sources.items()
    policy_map = first.policy_map
    for name, source in others:
        if found := _differences(first, source, config):
            raise SettingsError(
                f"the spaces of the task {name} differ from those of the task {first_name}: {found}"
            )
        policy_map = _with_room_for(policy_map, source.policy_map)
    paces = [source.pace for source in sources.values() if source.pace]
    return replace(
        first,
        policy_map=policy_map.changed(lambda layout: replace(layout, tasks=tuple(sources))),
        tasks=tuple(
            Task(name, source.maker.loaded_single, weights[name], source.finite_horizon)
            for name, source in sources.items()
        ),
        starts_threads=any(source.starts_threads for source in sources.values()),
        has_own_state=any(source.has_own_state for source in sources.values()),
        pace=Pace(*map(fmean, zip(*paces, strict=True))) if paces else None,
    )


def check_task_names(config: Config, origin: Checkpoint, is_resumed: bool) -> None:
    """A run knows its tasks by their numbers, and so does a network that is told them."""
    now, then = list(config.tasks), list(origin.config.tasks)
    if now != then and (is_resumed or config.observe_task):
        how = "--init-from" + " and --init-parts all" * config.observe_task
        raise SettingsError(
            f"the names of --tasks and their order cannot change: the weights were trained on "
            f"{', '.join(then) or 'none'}, not {', '.join(now) or 'none'}. To leave a task out, give it a "
            f"weight of 0. For other tasks, start a new run with {how}."
        )


def _differences(first: EnvSource, other: EnvSource, config: Config) -> str:
    """One batch holds both, so not even the number of agents or of a set's slots may differ."""
    ours, theirs = first.policy_map, other.policy_map
    if ours.agents.keys() != theirs.agents.keys():
        return f"its agents are {', '.join(theirs.agents) or 'one'}, not {', '.join(ours.agents) or 'one'}"
    without_sets = config.replace(encoder="auto", critic_encoder=None)
    if found := differences(ours, theirs, without_sets, critics_too=True):
        return found
    for own, its in zip(ours.layouts, in_order_of(ours, theirs).layouts, strict=True):
        if unequal := {part.field for part in {*own.observations} ^ {*its.observations}}:
            return f"it stores {', '.join(sorted(unequal))} in another form"
    hidden = [(source.critic_groups, source.doubtful_groups, source.has_state) for source in (first, other)]
    return "it hides other groups from the actor" if hidden[0] != hidden[1] else ""


def _with_room_for(ours: PolicyMap, theirs: PolicyMap) -> PolicyMap:
    """Equal spaces may still differ in their bounds, and so in the digits that their values need."""
    known = {part: part for layout in theirs.layouts for part in layout.observations}

    def widest(part: ObservationPart) -> ObservationPart:
        other = known[part]
        wider = other if other.remainders > part.remainders else part
        return replace(wider, is_flags=part.is_flags and other.is_flags)

    def with_room(layout: Layout) -> Layout:
        return replace(layout, observations=tuple(map(widest, layout.observations)))

    return ours.changed(with_room)
