"""Gets a run ready, new or resumed. Everything that can be refused is refused before a file is written."""

import logging
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from axiomrl.algorithms.parts.base import Algorithm, find_algorithm
from axiomrl.config.extras import load_feature
from axiomrl.config.own_settings import fixed_settings
from axiomrl.config.settings import NETWORK_CODE, Config, ModelSettings, flag
from axiomrl.config.steerable import scheduled_values, steerable
from axiomrl.envs.making.source import EnvSource
from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.callbacks import Callback, as_callback
from axiomrl.experiment.playing.evaluation import evaluation_envs, played_envs
from axiomrl.experiment.playing.filming import check_filming
from axiomrl.experiment.preparing import identity, limits, merging, resuming
from axiomrl.experiment.preparing.blueprint import blueprint_of
from axiomrl.experiment.preparing.fixed_size import in_whole_copies
from axiomrl.experiment.preparing.own_networks import check_network
from axiomrl.experiment.preparing.probing import probe, probe_only
from axiomrl.experiment.preparing.refusals import check_combination, check_settings
from axiomrl.experiment.preparing.tasks import check_task_names
from axiomrl.experiment.preparing.unused import warn_of_unused
from axiomrl.learner.pbt import Population
from axiomrl.models.conversion import can_convert
from axiomrl.models.keys import check_presence
from axiomrl.models.transfer import differences
from axiomrl.runtime.job import TrainingJob
from axiomrl.sampling.pipeline import Blueprint
from axiomrl.shared.stop_signals import keeping_stop_handlers
from axiomrl.storage import trust
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint
from axiomrl.storage.datasets import read_dataset
from axiomrl.storage.folder import RunFolder, status_of
from axiomrl.storage.lock import Hold
from axiomrl.storage.sharing import refuse_withheld_settings
from axiomrl.storage.steering import Steered, load_steering
from axiomrl.storage.summary import standing_at, write_summary
from axiomrl.usercode.importing import being_imported, import_object
from axiomrl.usercode.loading import new_version
from axiomrl.usercode.pickles import digest_of
from axiomrl.usercode.search_path import refresh
from axiomrl.usercode.signatures import UntrustedCodeError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """A run that is ready to start. `job` writes through the `hold`."""

    hold: Hold
    planned: Blueprint | None  # None if it has nothing more to train
    job: TrainingJob
    start: Checkpoint
    simulator: Any = None  # as a Runner takes it
    callbacks: list[Callback] = field(default_factory=list)  # the ones that the settings name
    steered: Steered = field(default_factory=lambda: Steered({}, {}, {}))

    @property
    def blueprint(self) -> Blueprint:
        """`planned`, for a run that has more to train."""
        assert self.planned
        return self.planned


@keeping_stop_handlers()
def set_up(given: Config, cleanup: ExitStack) -> Setup:
    """The folder stays locked until `cleanup` closes. A resumed run writes nothing until it has learned."""
    for module in being_imported:
        raise SettingsError(
            f'{module} starts a run as it is imported; put that under `if __name__ == "__main__":`'
        )
    cleanup.enter_context(new_version())
    refresh()
    asked = merging.asked_for(given)
    trust.vet_dataset(asked)
    folder = RunFolder(asked.run_dir) if asked.run_dir else None
    existed = folder is not None and folder.path.exists()
    if folder and existed:
        cleanup.enter_context(folder.locked())
    resumed = resuming.resume_point(folder, asked) if folder and existed else None
    if folder and resumed:
        origin: Checkpoint | None = resumed
        config = resuming.resumed_config(asked, folder, resumed)
        if reason := resuming.why_it_is_over(folder, resumed, config, asked):
            resuming.refuse_idle_changes(asked, config, resumed, reason)
            log.warning("%s", reason)
            identity.settle_code(config, resumed, None)  # an evaluation may still be due
            return _finished(Hold(folder, cleanup), folder, resumed, config)
        log.info("Resuming from step %s.", f"{resumed.counters.steps:,}")
    else:
        origin = _lender(asked) if asked.init_from else None
        config = _new_config(asked, origin)
    refuse_withheld_settings(config)
    trust.vet_teacher(config)
    whole = origin if resumed or not config.init_parts else None  # whose weights must all fit
    of_objects = identity.settle_code(
        config, origin, None if resumed else {*NETWORK_CODE} - asked.model_fields_set
    )
    algorithm = find_algorithm(config.algo)
    config = _fitted(config, algorithm, asked, whole)
    if whole:
        check_task_names(config, whole, is_resumed=bool(resumed))
    limits.check_sizes(config)
    callbacks = _load_code(config)
    cluster = load_feature("ray")(config.ray) if config.ray else None

    try:
        if config.video_every:  # first, since MuJoCo chooses its renderer as it is imported
            check_filming(config)
        source, simulator = probe(config, cleanup, origin.policy_map.agents if origin else ())
        _check_evaluation(config, source)
    except RunError:
        if folder:
            with nullcontext() if existed else folder.locked():
                write_summary(standing_at(folder, resumed), folder)
        raise
    if source.is_simulator:
        check_settings(config := config.replace(simulator=True), algorithm)
    config = in_whole_copies(config, source, keeps_num_envs=bool(resumed) or "num_envs" in asked.given())
    config = config if whole else _with_critic_groups(config, asked, source)
    if config.dataset and source.finite_horizon and not resumed:  # the data have the env's time limit
        config = config.replace(finite_horizon=True)
    if config.hindsight and not source.has_goals:
        raise SettingsError(f"--hindsight needs an env with compute_reward, which {config.env} does not have")
    if whole:
        source = replace(source, policy_map=whole.fitted(config.env, source.policy_map, critics_too=True))
    elif origin:
        source = replace(source, policy_map=origin.with_its_scaling(source.policy_map))
    check_combination(config, algorithm, source.policy_map)
    for layout in () if whole else source.policy_map.layouts:
        check_presence(layout, config)
    warn_of_unused(config, asked, resumed.config if resumed else None, algorithm, source.policy_map)
    blueprint = blueprint_of(config, source, algorithm, asked.model_fields_set)
    config = blueprint.config
    check_network(config, algorithm, source.policy_map.layouts[0], is_new=not resumed)
    limits.check_disk(blueprint, folder)
    if config.population > 1:
        Population.drawn(config)  # refuses bad ranges
    dataset = read_dataset(config, source.policy_map.layouts[0]) if config.any_dataset else None

    code, marks, edits = identity.identify(config, resumed, of_objects)
    folder = folder or RunFolder.new(config.env, config.algo.rpartition(":")[2])
    if not existed:
        cleanup.enter_context(folder.locked())
    if given.config:
        folder.hide_like(given.config)
    hold = Hold(folder, cleanup)
    changes = (
        (*resumed.changes, *resuming.announced_changes(resumed, config, asked, edits)) if resumed else ()
    )
    job = TrainingJob(config, source.policy_map, hold.folder, changes, marks, code)
    blueprint = replace(blueprint, gateway=cluster.gateway(blueprint, job)) if cluster else blueprint
    if resumed:
        return Setup(
            hold, blueprint, job, resumed, simulator, callbacks, _steered_so_far(folder, resumed, config)
        )
    start = job.first_checkpoint(origin, dataset)
    try:
        job.checkpoints.save(start)
        job.save_settings()
    except OSError as error:
        raise RunError(f"cannot write to {folder.path}: {error.strerror}") from None
    return Setup(hold, blueprint, job, start, simulator, callbacks)


def _finished(hold: Hold, folder: RunFolder, resumed: Checkpoint, config: Config) -> Setup:
    vetted = config.model_dump(include=trust.settings_with_code(resumed.config)) | config.consent()
    # A run that was stopped after its last step may have evaluations and videos left to log.
    wandb = config.wandb if status_of(folder) != "finished" else None
    stored = Config.stored(resumed.config.given() | vetted | {"serial": config.serial, "wandb": wandb})
    setup = Setup(hold, None, TrainingJob(stored, resumed.policy_map, hold.folder, resumed.changes), resumed)
    try:
        for path in config.callbacks:  # whose classes its state may hold
            import_object(path)
        return replace(setup, steered=load_steering(folder, resumed.counters.steps, config))
    except UntrustedCodeError:
        raise
    except SettingsError:  # the classes of its state may be in files that nothing has imported
        return setup


def _load_code(config: Config) -> list[Callback]:
    """Imports what the settings name beside the env, so that a slip is refused now. Returns the callbacks."""
    if config.extra_loss:
        import_object(config.extra_loss)
    for progress in (0, 1):  # refuses a function whose values do not fit
        scheduled_values(config, progress)
    if config.wandb:
        load_feature("wandb")
    return [as_callback(path) for path in config.callbacks]


def _steered_so_far(folder: RunFolder, resumed: Checkpoint, config: Config) -> Steered:
    """A setting or an env argument that this start changes wins over the value that a callback gave it."""
    steered = load_steering(folder, resumed.counters.steps, config)
    kept = {
        name: value
        for name, value in steered.settings.items()
        if getattr(config, name, None) == getattr(resumed.config, name) and name in steerable(config.algo)
    }
    for name, value in kept.items():
        message = "Going on with the %s of %g that a callback set; another value of %s would replace it."
        log.info(message, name, value, flag(name))
    attributes = {}
    for name, value in steered.env_attributes.items():
        now, then = (settings.env_kwargs.get(name, ...) for settings in (config, resumed.config))
        if digest_of(now) == digest_of(then):
            attributes[name] = value
    if attributes:
        log.info("Going on with the env's %s as a callback set it.", " and ".join(attributes))
    weights = steered.task_weights if config.task_weights == resumed.config.task_weights else {}
    if weights:
        log.info("Going on with the weights that a callback set; other --task-weights would replace them.")
    return steered._replace(settings=kept, env_attributes=attributes, task_weights=weights)


def _fitted(config: Config, algorithm: type[Algorithm], asked: Config, origin: Checkpoint | None) -> Config:
    """Gives the values that the algorithm fixes, where neither the user nor earlier weights say otherwise."""
    said = {*asked.given(), *(ModelSettings.model_fields if origin else ())}
    fixed = fixed_settings(algorithm)
    config = config.replace(**{name: value for name, value in fixed.items() if name not in said})
    check_settings(config, algorithm)
    if not origin or _is_converted(origin, algorithm):
        return config
    if origin.algorithms[0]["kind"] != algorithm.network_for(origin.policy_map.layouts[0]).kind:
        raise SettingsError(
            f"--algo {config.algo} has another kind of network than {origin.config.algo}, "
            "so it cannot start from those weights. --init-parts takes what fits."
        )
    return config


def _is_converted(origin: Checkpoint, algorithm: type[Algorithm]) -> bool:
    """Whether the algorithm has another kind of network, which can take that run's actor all the same."""
    network = algorithm.network_for(origin.policy_map.layouts[0])
    return can_convert(origin.algorithms[0]["kind"], network) and not origin.config.head


def _with_critic_groups(config: Config, asked: Config, source: EnvSource) -> Config:
    """Hides the observation's privileged groups from the actor, unless --critic-keys says what to hide."""
    if "critic_keys" in asked.model_fields_set:
        return config
    if doubtful := source.doubtful_groups:
        raise SettingsError(
            f"the observation has {', '.join(doubtful)} beside a policy or actor group. To hide that from "
            f"the actor, give --critic-keys {' '.join(doubtful)}. To show it, give --critic-keys with no key."
        )
    if not (groups := source.critic_groups):
        return config
    log.info(
        "The actor does not see the observation's %s group%s.", ", ".join(groups), "s" * (len(groups) > 1)
    )
    return config.replace(critic_keys=tuple(dict.fromkeys((*config.critic_keys, *groups))))


def _lender(asked: Config) -> Checkpoint:
    """The run of --init-from, whose network's settings a new run takes."""
    origin = open_checkpoint(str(asked.init_from))
    return trust.admit(origin, asked, asked.init_from, [*trust.OF_NETWORKS, *origin.config.own])


def _new_config(asked: Config, origin: Checkpoint | None) -> Config:
    asked = merging.with_env_of_source(asked)
    if origin is None:
        return merging.for_new_run(asked, {}).completed()
    unnamed = [name for name in NETWORK_CODE if name not in asked.model_fields_set]
    inherited = [*ModelSettings.model_fields, *resuming.lifelong_own(asked.algo, origin)]
    for name in NETWORK_CODE if asked.init_parts else ():
        if name not in unnamed and getattr(asked, name) != getattr(origin.config, name):
            inherited = [kept for kept in inherited if kept != f"{name}_kwargs"]  # of another class
    if origin.config.observe_task and not asked.tasks and "observe_task" not in asked.model_fields_set:
        raise SettingsError(
            f"the network of --init-from is told its task, which is one of {', '.join(origin.config.tasks)}. "
            "Give --tasks, or train without them by --no-observe-task and --init-parts all."
        )
    model = origin.config.model_dump(include=set(inherited))
    if not asked.init_parts and _is_converted(origin, find_algorithm(asked.algo)):
        if asked.given().get("squash") == "tanh":
            raise SettingsError("the actor of --init-from clips its actions, so leave --squash tanh out")
        # The size of a deterministic actor's noise is no part of the weights.
        inherited = [name for name in inherited if name not in ("squash", "initial_std")]
        model = {name: model[name] for name in inherited} | {"squash": "clip"}
    config = merging.for_new_run(asked, model).completed()
    # The noise is stored in units of std_speed, so that may change only if the noise starts afresh.
    free = {"initial_std", "std_speed"} if config.reopen_exploration else set()
    fixed = {"std_speed"} if config.init_parts else set(inherited)
    advice = "Leave it out, or take what fits with --init-parts all; other noise needs --reopen-exploration."
    resuming.refuse_changes(
        config, origin.config, [name for name in inherited if name in fixed - free], advice
    )
    return config


def _check_evaluation(config: Config, source: EnvSource) -> None:
    own = source.policy_map
    for name, other in evaluation_envs(config).items():
        is_another = name or config.eval_env or config.eval_env_kwargs
        for played in played_envs(other) if is_another else ():
            if found := differences(own, probe_only(played, own.agents).policy_map, config):
                raise SettingsError(
                    f"the spaces of the evaluation env {name or played.env} differ from those of "
                    f"{config.env}: {found}"
                )
