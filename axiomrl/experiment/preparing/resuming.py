"""What a run goes on from, and with which settings."""

import json
import logging
from pathlib import Path
from typing import Any

from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.config.files import read_mapping
from axiomrl.config.own_settings import settings_of
from axiomrl.config.settings import Config, ModelSettings, PlacementSettings, flag, own_fields
from axiomrl.errors import SettingsError, nearest
from axiomrl.experiment.preparing import merging as layering
from axiomrl.shared.counters import RECENT_EPISODES
from axiomrl.storage.changes import OF_THE_TASK, Change, changes_between, changes_of_code, task_began
from axiomrl.storage.checkpoints import Checkpoint, Checkpoints
from axiomrl.storage.evaluations import Evaluations, score_of
from axiomrl.storage.folder import RunFolder, read_lines, status_of
from axiomrl.storage.migrations import read_stored_settings
from axiomrl.usercode.files import NAMING_CODE
from axiomrl.usercode.snapshot import recall_code
from axiomrl.usercode.trust import of_training, vet_code

log = logging.getLogger(__name__)

MODEL_SETTINGS = tuple(ModelSettings.model_fields)
LIFELONG_SETTINGS = (
    "algo",
    "env",
    "init_from",
    "population",
    "self_play",
    "frame_stack",
    "curiosity",
    *MODEL_SETTINGS,
)
FIRST_STORED, LAST_STORED = "algo", "max_restarts"  # in config.yaml


def resume_point(folder: RunFolder, asked: Config) -> Checkpoint | None:
    """None if a new run may start in that folder, as it may over one that failed before it learned."""
    checkpoints = Checkpoints(folder)
    if not (checkpoints.numbered() or (folder.is_run and checkpoints.best.exists())):
        folder.refuse_others_files()
        return None
    checkpoint = checkpoints.newest(set_damaged_aside=True)
    names_a_run = "env" in asked.model_fields_set or (
        checkpoint.config.env == asked.env and asked.given().keys() > {"run_dir"}
    )
    has_trained = checkpoint.counters.steps or read_lines(folder.metrics)
    if names_a_run and status_of(folder) == "failed" and not has_trained:
        return None
    recall_code(checkpoint.code, folder, asked.no_code)
    return checkpoint


def resumed_config(asked: Config, folder: RunFolder, checkpoint: Checkpoint) -> Config:
    """What was asked for, over the edits of config.yaml, over the checkpoint's, if it may change."""
    then = checkpoint.config
    stored = Config.stored(then.model_dump() | _edits(folder, then))
    unnamed = [name for name in of_training(stored) if name not in asked.model_fields_set]
    vet_code(stored, unnamed, folder.path, asked.no_code)
    stored = stored.replace(algo=asked.algo) if asked.no_code and "algo" in asked.model_fields_set else stored
    config = layering.for_resumed_run(asked, stored)
    advice = "Leave it out to resume, or choose another --run-dir."
    refuse_changes(config, then, LIFELONG_SETTINGS, advice)
    if gone := then.own.keys() - own_fields(config.algo).keys() - asked.own.keys():
        log.warning("Leaving out %s, which the algorithm no longer has.", ", ".join(sorted(gone)))
    for name in config.own.keys() - {*gone, *own_fields(config.algo), *asked.own}:
        raise SettingsError(f"{folder.config}: unknown setting {name!r}{nearest(name, [*then.model_dump()])}")
    config = Config.stored(config.model_dump(exclude=gone)).completed()
    refuse_changes(config, then, lifelong_own(config.algo, checkpoint), advice)
    if population := checkpoint.population:
        own = "Each member has a value of its own; change --population-ranges instead."
        refuse_changes(config, then, tuple(population.members[0].settings), own)
    if config.save_replay and any(folder.replay.glob("*")):
        kept = f"The saved replay would keep the old rows; remove {folder.replay} first."
        refuse_changes(config, then, ("reward_clip", "team_reward", *sorted(OF_THE_TASK)), kept)
    return config


def _edits(folder: RunFolder, then: Config) -> dict[str, Any]:
    written = read_stored_settings(folder.config) if folder.config.exists() else {}
    stored = then.model_dump()
    edits = {name: value for name, value in written.items() if name not in stored or value != stored[name]}
    keys = list(read_mapping(folder.config)) if written else []
    if keys[:1] == [FIRST_STORED] and LAST_STORED not in keys and keys[-1] in edits and len(keys) > 1:
        raise SettingsError(
            f"{folder.config} is cut off at {keys[-1]}; remove it to go on with the checkpoint's settings"
        )
    return edits


def lifelong_own(algo: str, checkpoint: Checkpoint) -> tuple[str, ...]:
    """Those of the algorithm's own settings that it cannot change from that checkpoint's."""
    declared = settings_of(find_algorithm(algo))
    return tuple(name for name, each in declared.items() if each.lifelong and name in checkpoint.config.own)


def refuse_changes(config: Config, earlier: Config, names: tuple[str, ...], advice: str) -> None:
    """Raises SettingsError, with that advice, for the first of those settings that differs."""
    for name in names:
        now, then = getattr(config, name), getattr(earlier, name)
        if now != then and not (name in NAMING_CODE and now and then and _has_moved(then, now)):
            raise SettingsError(
                f"{name} cannot change: the weights were trained with {flag(name)} {_typed(then)}, "
                f"not {_typed(now)}. {advice}"
            )


def _has_moved(then: str, now: str) -> bool:
    """Whether two import paths name one thing in a file that was moved or copied."""
    old, new = (Path(each.rpartition(":")[0]) for each in (then, now))
    if not (new.is_absolute() and Path(now).name == Path(then).name):
        return False
    return not (old.is_file() and new.is_file()) or old.read_bytes() == new.read_bytes()


def _typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def announced_changes(
    checkpoint: Checkpoint, config: Config, asked: Config, marks: dict[str, str]
) -> list[Change]:
    """Prints them. Placement that was worked out afresh is left out. `marks` are its code's fingerprints."""
    unasked = PlacementSettings.model_fields.keys() - asked.model_fields_set
    found = changes_between(checkpoint.config, config, checkpoint.counters.steps)
    found += changes_of_code(checkpoint.fingerprints, marks, checkpoint.counters.steps)
    if changes := [each for each in found if each["setting"] not in unasked]:
        texts = (
            f"{each['setting']} from {json.dumps(each['old'])} to {json.dumps(each['new'])}"
            for each in changes
        )
        log.info("Changing %s.", ", ".join(texts))
    return changes


def why_it_is_over(folder: RunFolder, checkpoint: Checkpoint, config: Config) -> str:
    """Empty if the run has more to train with those settings."""
    steps, target = checkpoint.counters.steps, config.target_return
    if steps >= config.total_steps:
        return f"This run already has its {config.total_steps:,} steps; raise --total-steps to go on."
    if status_of(folder) != "finished":
        return ""
    changes = [*checkpoint.changes, *changes_between(checkpoint.config, config, steps)]
    if config.eval_target is not None:
        metric = config.eval_metric.removeprefix("-")
        enough = score_of({metric: config.eval_target}, config.eval_metric)
        if any(
            at <= steps and score >= enough
            for at, score in Evaluations(folder, changes, config.eval_metric).scores().items()
        ):
            return f"This run has reached its {metric}; change or clear --eval-target to go on."
    if target is None:
        return ""
    if config.eval_every:
        scores = Evaluations(folder, changes).scores()
    else:
        lines = (line for line in read_lines(folder.metrics) if line.get("episodes", 0) >= RECENT_EPISODES)
        scores = {
            line["steps"]: line["episode_return"] for line in lines if line["steps"] > task_began(changes)
        }
    if any(at <= steps and score >= target for at, score in scores.items()):
        return f"This run has reached its return of {target:g}; raise or clear --target-return to go on."
    return ""
