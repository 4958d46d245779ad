"""Gets a run ready, new or resumed. Everything that can be refused is refused before a file is written."""

import logging
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from axiomrl.algorithms.parts.base import Algorithm, find_algorithm
from axiomrl.config.extras import load_feature
from axiomrl.config.files import as_yaml, lasting_settings, read_stored_settings
from axiomrl.config.imports import being_imported, import_object
from axiomrl.config.own_settings import settings_of
from axiomrl.config.settings import Config, ModelSettings, flag, own_fields
from axiomrl.envs.policy_map import PolicyMap
from axiomrl.envs.source import EnvSource
from axiomrl.errors import RunError, SettingsError
from axiomrl.experiment.playing.evaluation import on_evaluation_env
from axiomrl.experiment.preparing import layering
from axiomrl.experiment.preparing.blueprint import blueprint_of
from axiomrl.experiment.preparing.probing import probe, probe_only
from axiomrl.experiment.preparing.refusals import check_combination, check_settings
from axiomrl.learner.pbt import Population
from axiomrl.models.action_values import QPolicy
from axiomrl.runtime.job import TrainingJob
from axiomrl.sampling.pipeline import Blueprint
from axiomrl.storage.checkpoints import Checkpoint, Checkpoints, open_checkpoint
from axiomrl.storage.datasets import read_dataset
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.storage.summary import standing_at, write_summary

log = logging.getLogger(__name__)

MODEL_SETTINGS = tuple(ModelSettings.model_fields)
LIFELONG_SETTINGS = ("algo", "env", "init_from", "population", "self_play", "frame_stack", *MODEL_SETTINGS)


@dataclass(frozen=True)
class Setup:
    folder: RunFolder
    blueprint: Blueprint
    job: TrainingJob
    start: Checkpoint
    simulator: Any = None  # as a Runner takes it


def set_up(given: Config, cleanup: ExitStack) -> Setup:
    """The folder stays locked until `cleanup` closes."""
    for module in being_imported:
        raise SettingsError(
            f'{module} starts a run as it is imported; put that under `if __name__ == "__main__":`'
        )
    asked = layering.asked_for(given)
    folder = RunFolder(asked.run_dir) if asked.run_dir else None
    existed = folder is not None and folder.path.exists()
    if folder and existed:
        cleanup.enter_context(folder.locked())
    resumed = _resume_point(folder) if folder and existed else None
    origin = resumed or (open_checkpoint(asked.init_from) if asked.init_from else None)
    config = _resumed_config(asked, folder, resumed) if folder and resumed else _new_config(asked, origin)
    algorithm = find_algorithm(config.algo)
    config = _fitted(config, algorithm, asked, origin)
    if config.extra_loss:
        import_object(config.extra_loss)
    if config.wandb:
        load_feature("wandb")
    cluster = load_feature("ray")(config.ray) if config.ray else None

    try:
        source, simulator = probe(config, cleanup, origin.policy_map.agents if origin else ())
        _check_evaluation(config, source)
    except RunError:
        if folder:
            with nullcontext() if existed else folder.locked():
                write_summary(standing_at(folder, resumed))
        raise
    if source.is_simulator:
        check_settings(config := config.replace(simulator=True), algorithm)
        config = config if origin else _with_critic_group(config, algorithm, source.policy_map)
    check_combination(config, algorithm, source.policy_map)
    if origin:
        origin.check_fits(config.env, source.policy_map, critics_too=True)
    blueprint = blueprint_of(config, source, algorithm, asked.model_fields_set)
    config = blueprint.config
    if config.population > 1:
        Population.drawn(config)  # refuses bad ranges
    dataset = read_dataset(config, source.policy_map.layouts[0]) if config.dataset else None

    folder = folder or RunFolder.new(config.env, config.algo.rpartition(":")[2])
    if not existed:
        cleanup.enter_context(folder.locked())
    job = TrainingJob(config, source.policy_map, folder)
    blueprint = replace(blueprint, gateway=cluster.gateway(blueprint, job)) if cluster else blueprint
    start = resumed or job.first_checkpoint(origin, dataset)
    try:
        if not resumed:
            job.checkpoints.save(start)
        write_atomically(folder.config, as_yaml(lasting_settings(config)).encode())
    except OSError as error:
        raise RunError(f"cannot write to {folder.path}: {error.strerror}") from None
    return Setup(folder, blueprint, job, start, simulator)


def _fitted(config: Config, algorithm: type[Algorithm], asked: Config, origin: Checkpoint | None) -> Config:
    """With what the algorithm requires, where neither the user nor earlier weights say otherwise."""
    fixed = asked.given().keys() | (MODEL_SETTINGS if origin else ())
    config = config.replace(**{name: each for name, each in algorithm.requires.items() if name not in fixed})
    check_settings(config, algorithm)
    if origin and origin.algorithms[0]["kind"] != algorithm.network.kind:
        raise SettingsError(
            f"--algo {config.algo} has another kind of network than {origin.config.algo}, "
            "so it cannot start from those weights"
        )
    return config


def _with_critic_group(config: Config, algorithm: type[Algorithm], policy_map: PolicyMap) -> Config:
    """Isaac Lab's convention: beside a `policy` group, a `critic` one holds what the actor must not see."""
    groups = [{part.path[:1] for part in layout.own_parts} for layout in policy_map.layouts]
    if "critic_keys" in config.model_fields_set or not all(
        {("policy",), ("critic",)} <= each for each in groups
    ):
        return config
    if config.critic == "shared" or issubclass(algorithm.network, QPolicy):
        log.warning("This run has no critic of its own, so its policy sees the critic group too.")
        return config
    log.info("Only the critic sees the observation's critic group.")
    return config.replace(critic_keys="critic")


def _resume_point(folder: RunFolder) -> Checkpoint | None:
    checkpoints = Checkpoints(folder)
    if checkpoints.numbered():
        checkpoint = checkpoints.newest(set_damaged_aside=True)
        log.info("Resuming from step %s.", f"{checkpoint.counters.steps:,}")
        return checkpoint
    for file in (folder.metrics, folder.config):
        if file.exists():
            raise SettingsError(
                f"{folder.path} holds {file.name} but no checkpoint to resume from, and a new run would "
                "overwrite it; choose another --run-dir"
            )
    return None


def _resumed_config(asked: Config, folder: RunFolder, checkpoint: Checkpoint) -> Config:
    edits = read_stored_settings(folder.config) if folder.config.exists() else {}
    stored = checkpoint.config.model_dump()
    edits = {name: value for name, value in edits.items() if name not in stored or value != stored[name]}
    config = layering.for_resumed_run(asked, Config.stored(stored | edits))
    advice = "Leave it out to resume, or choose another --run-dir."
    _refuse_changes(config, checkpoint.config, LIFELONG_SETTINGS, advice)
    if gone := checkpoint.config.own.keys() - own_fields(config.algo).keys() - asked.own.keys():
        log.warning("Leaving out %s, which the algorithm no longer has.", ", ".join(sorted(gone)))
    config = Config.stored(config.model_dump(exclude=gone)).completed()
    _refuse_changes(config, checkpoint.config, _lifelong_own(config.algo, checkpoint), advice)
    return config


def _lifelong_own(algo: str, checkpoint: Checkpoint) -> tuple[str, ...]:
    """Those of the algorithm's own settings that it cannot change from that checkpoint's."""
    declared = settings_of(find_algorithm(algo))
    return tuple(name for name, each in declared.items() if each.lifelong and name in checkpoint.config.own)


def _new_config(asked: Config, origin: Checkpoint | None) -> Config:
    asked = layering.with_env_of_dataset(asked)
    if origin is None:
        return layering.for_new_run(asked, {}).completed()
    inherited = (*MODEL_SETTINGS, *_lifelong_own(asked.algo, origin))
    config = layering.for_new_run(asked, origin.config.model_dump(include=set(inherited))).completed()
    _refuse_changes(config, origin.config, inherited, "Leave it out to use --init-from.")
    return config


def _refuse_changes(config: Config, earlier: Config, names: tuple[str, ...], advice: str) -> None:
    for name in names:
        now, then = getattr(config, name), getattr(earlier, name)
        moved = (
            name in ("env", "encoder", "algo")
            and Path(now).is_absolute()
            and Path(now).name == Path(then).name
        )
        if now != then and not moved:
            raise SettingsError(
                f"{name} cannot change: the weights were trained with {flag(name)} {_typed(then)}, "
                f"not {_typed(now)}. {advice}"
            )


def _typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _check_evaluation(config: Config, source: EnvSource) -> None:
    if not (config.eval_env or config.eval_env_kwargs):
        return
    if not probe_only(other := on_evaluation_env(config), source.policy_map.agents).policy_map.acts_like(
        source.policy_map
    ):
        raise SettingsError(f"the spaces of the evaluation env {other.env} differ from those of {config.env}")
