"""Merges the sources of settings: given ones over the file, over an earlier run, over the presets."""

import logging
import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from axiomrl.config.code_paths import anchored, code_paths
from axiomrl.config.files import DEFAULT_PRESET, preset_names, read_mapping, read_preset
from axiomrl.config.settings import Config, EnvSettings, ModelSettings, declared
from axiomrl.config.tasks import named_envs
from axiomrl.config.traits import Follows
from axiomrl.config.types import expanded, is_on_hub, is_run_teacher
from axiomrl.envs.making.families import find_family
from axiomrl.errors import SettingsError, nearest
from axiomrl.storage.dataset_formats import is_npz, open_dataset
from axiomrl.storage.hub import config_file, is_of_a_run
from axiomrl.storage.migrations import current_settings, read_stored_settings

log = logging.getLogger(__name__)

OF_THE_ENV = EnvSettings.model_fields.keys() - {"num_envs", "vectorize", "sum_info", "info_fields"}


def combined(config: Config | str | os.PathLike[str] | None, settings: dict[str, Any]) -> Config:
    """The arguments of `train`, as one Config."""
    if not isinstance(config, Config):
        config = Config() if config is None else Config(config=config)
    return config.replace(**settings)


def standalone(given: Config) -> dict[str, Any]:
    """The same settings for one file, which cannot name another or a preset."""
    asked = asked_for(given)
    _refuse_preset_alone(asked)
    config = Config(**_preset(asked.config, asked) | asked.given())
    return config.model_dump(mode="json", exclude_unset=True, exclude={"config"})


def asked_for(given: Config) -> Config:
    """What the user said, directly or in a file. A preset's name is left in `config`."""
    settings = given.given()
    if given.config and ((file := config_file(given.config)).is_file() or given.config not in preset_names()):
        if not file.exists():
            raise SettingsError(
                f"--config {given.config} is neither a file nor one of the presets "
                f"({', '.join(preset_names())}){nearest(given.config, preset_names())}"
            )
        if given.no_code or is_of_a_run(file):
            from axiomrl.storage.trust import vet_file  # only now, since most sweeps need no torch

            vet_file(file, Config.stored(read_stored_settings(file)), given)
            settings |= {"trust_code": given.trust_code} if "trust_code" in read_mapping(file) else {}
        settings = Config.stored(read_settings(file, given)).replace(**settings).given() | {"config": None}
    for name in settings.keys() & code_paths(Config.stored(settings)):
        settings[name] = anchored(settings[name])
    if (teacher := settings.get("teacher")) and is_run_teacher(teacher) and not is_on_hub(teacher):
        settings["teacher"] = str(expanded(teacher).resolve())
    for name in ("dataset", "imitate"):
        if is_npz(settings.get(name)):
            settings[name] = str(expanded(settings[name]).absolute())  # a link's target may be no .npz
    return Config.stored(settings)


def read_settings(path: Path, beside: Config | None = None) -> dict[str, Any]:
    """The settings that a file gives, checked. Its algorithm may be named in the settings `beside` it."""
    mapping = current_settings(read_mapping(path))
    try:
        if mapping.get("config") is not None:
            raise SettingsError("one config file cannot name another; copy its settings in")
        lent = beside.model_dump(include={"algo", "run_dir"}, exclude_unset=True) if beside else {}
        return Config(**lent | mapping).model_dump(include=set(mapping))
    except (SettingsError, ValueError) as error:
        raise SettingsError(f"{path}: {error}") from None


def with_env_of_dataset(asked: Config) -> Config:
    """A dataset names its env, unless the user does."""
    if not asked.any_dataset or "env" in asked.model_fields_set:
        return asked
    return Config(**open_dataset(asked.any_dataset).env_settings(asked) | asked.given())


def with_env_of_source(asked: Config) -> Config:
    """A new run that names no env takes that of its first task, dataset, --init-from or teacher."""
    from axiomrl.storage import checkpoints, trust  # only now, since most sweeps need no torch

    envs = [kwargs.get("env") for kwargs in named_envs(asked, "tasks").values()]
    if envs and all(envs) and "env" not in asked.model_fields_set:
        return Config.stored(asked.given() | {"env": envs[0]})
    run = asked.init_from or (asked.teacher if is_run_teacher(asked.teacher) else None)
    names_env = asked.any_dataset and not is_npz(asked.any_dataset)
    if names_env or not run or "env" in asked.model_fields_set:
        return with_env_of_dataset(asked)
    source = trust.admit(checkpoints.open_checkpoint(run), asked, run, trust.OF_ENVS)
    source.stored_code.stand_in({*trust.OF_ENVS} - asked.model_fields_set)
    stored = source.config
    log.info("The env is %s, as in %s.", stored.env, run)
    taken = OF_THE_ENV - ({"task_weights"} if "tasks" in asked.model_fields_set else set())
    return Config.stored(stored.model_dump(include=taken) | asked.given())


def _refuse_preset_alone(asked: Config) -> None:
    has_env = "env" in asked.model_fields_set or asked.any_dataset or asked.init_from or asked.teacher
    if asked.config not in (None, "base", DEFAULT_PRESET) and not has_env:
        raise SettingsError(f"the preset {asked.config} names no env, and is not for {asked.env}; give --env")


def for_new_run(asked: Config, inherited: dict[str, Any]) -> Config:
    """What was asked for, over the settings `inherited` from a run that it starts from, over the presets."""
    _refuse_preset_alone(asked)
    family = find_family(asked.env, {})
    log.info("Preset: %s.", asked.config or family.preset)
    said = inherited | asked.given()
    run = Config.stored(said)
    settings = _preset(family.preset, run) | _preset(asked.config, run) | family.default_settings(run) | said
    has_own_critic = (
        asked.critic_keys or asked.critic_encoder or asked.critic_encoder_kwargs or asked.critic_hidden
    )
    if has_own_critic and settings.get("critic") != "central" and "critic" not in asked.model_fields_set:
        settings["critic"] = "separate"
    return Config(**settings)


def for_resumed_run(asked: Config, stored: Config) -> Config:
    """What was asked for, over the stored settings, less those that must be worked out afresh."""
    # Presets change between releases, so the one that a run began with is not applied a second time.
    is_named_again = asked.config and stored.config and fnmatch(asked.config, stored.config)
    if is_named_again:
        log.info("The run keeps its own settings, and does not take the preset %s again.", asked.config)
    preset = {} if is_named_again else Config.stored(_preset(asked.config, stored)).given()
    # The run's model may have come from elsewhere than the preset, and the same command must resume it.
    settings = {name: value for name, value in preset.items() if name not in ModelSettings.model_fields}
    settings |= asked.given()
    changed = {name for name, value in settings.items() if value != getattr(stored, name, None)}
    dropped = {name for name, follows in declared(Follows).items() if changed & follows.settings}
    is_usual_batch = stored.batch_size == stored.num_envs * stored.rollout
    if is_usual_batch and _algorithm(stored.algo).learns_from == "rollouts":
        dropped.add("batch_size")
    if stored.deterministic:  # its grouping is part of what it replays
        dropped -= {"num_workers", "learner_threads"}
    return Config.stored(stored.model_dump(exclude=dropped) | settings)


def _preset(name: str | None, run: Config) -> dict[str, Any]:
    has = ["dataset"] * bool(run.dataset) + ["init_from"] * bool(run.init_from and not run.init_parts)
    return read_preset(name, _algorithm(run.algo).preset, run.given().get("rnn"), has) if name else {}


def _algorithm(name: str) -> Any:
    from axiomrl.algorithms.parts.base import find_algorithm  # only now, since most sweeps need no torch

    return find_algorithm(name)
