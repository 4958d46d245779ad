"""What a run goes on from, and with which settings."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from axiomrl.config.files import read_mapping
from axiomrl.config.settings import Config, PlacementSettings, flag, having, own_fields
from axiomrl.config.traits import Trait
from axiomrl.errors import SettingsError, nearest
from axiomrl.experiment.preparing import merging
from axiomrl.experiment.preparing.identity import edits_of_code, own_network_parts
from axiomrl.shared.counters import RECENT_EPISODES
from axiomrl.shared.task_scores import TOO_MANY_TASKS, score_of
from axiomrl.storage.changes import Change, changes_between, task_began
from axiomrl.storage.checkpoints import Checkpoint, Checkpoints
from axiomrl.storage.evaluations import Evaluations
from axiomrl.storage.folder import RunFolder, read_lines, status_of
from axiomrl.storage.migrations import read_stored_settings
from axiomrl.storage.steering import set_aside_incomplete
from axiomrl.storage.trust import admit

log = logging.getLogger(__name__)

FIRST_STORED, *_, LAST_STORED = Config.model_fields  # in config.yaml


def resume_point(folder: RunFolder, asked: Config) -> Checkpoint | None:
    """The checkpoint to go on from. None if a new run may start, as over one that failed untrained."""
    checkpoints = Checkpoints(folder)
    if not (checkpoints.numbered() or (folder.is_run and checkpoints.best.exists())):
        folder.refuse_others_files()
        return None
    set_aside_incomplete(folder)
    checkpoint = checkpoints.newest(set_damaged_aside=True)
    if checkpoint.is_pushed:
        raise SettingsError(
            f"{folder.path} is a pushed policy, which cannot resume; start from it with --init-from"
        )
    names_a_run = "env" in asked.model_fields_set or (
        checkpoint.config.env == asked.env and asked.given().keys() > {"run_dir"}
    )
    has_trained = checkpoint.counters.steps or read_lines(folder.metrics)
    if names_a_run and status_of(folder) == "failed" and not has_trained:
        return None
    checkpoint = admit(checkpoint, asked, folder.path, stored=_stored(folder, checkpoint.config))
    checkpoint.stored_code.stand_in()
    return checkpoint


def resumed_config(asked: Config, folder: RunFolder, checkpoint: Checkpoint) -> Config:
    """What was asked for, over the edits of config.yaml, over the checkpoint's, if it may change."""
    then = checkpoint.config
    # An algorithm that the command names was not vetted in the run, so the run's must not be imported.
    stored = _stored(
        folder, then, **asked.consent(), **asked.model_dump(include={"algo"}, exclude_unset=True)
    )
    config = merging.for_resumed_run(asked, stored)
    advice = "Leave it out to resume, or choose another --run-dir."
    refuse_changes(config, then, having(Trait.LIFELONG), advice)
    if gone := then.own.keys() - own_fields(config.algo).keys() - asked.own.keys():
        log.warning("Leaving out %s, which the algorithm no longer has.", ", ".join(sorted(gone)))
    for name in config.own.keys() - {*gone, *own_fields(config.algo), *asked.own}:
        raise SettingsError(f"{folder.config}: unknown setting {name!r}{nearest(name, [*then.model_dump()])}")
    config = Config.stored(config.model_dump(exclude=gone) | own_network_parts(checkpoint, asked)).completed()
    refuse_changes(config, then, lifelong_own(config.algo, checkpoint), advice)
    if population := checkpoint.population:
        own = "Each member has a value of its own; change --population-ranges instead."
        refuse_changes(config, then, population.members[0].settings, own)
    return config


def _stored(folder: RunFolder, then: Config, **changes: Any) -> Config:
    return Config.stored(then.model_dump() | _edits(folder, then) | changes)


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


def lifelong_own(algo: str, checkpoint: Checkpoint) -> list[str]:
    """The algorithm's own settings that cannot change from that checkpoint's."""
    return [name for name in having(Trait.LIFELONG, algo=algo) if name in checkpoint.config.own]


def refuse_changes(config: Config, earlier: Config, names: Iterable[str], advice: str) -> None:
    """Raises SettingsError, with that advice, for the first of those settings that differs."""
    for name in names:
        now, then = getattr(config, name), getattr(earlier, name)
        if now != then and not (name in having(Trait.NAMES_CODE) and now and then and _has_moved(then, now)):
            raise SettingsError(
                f"{name} cannot change: the weights were trained with {flag(name)} {_typed(then)}, "
                f"not {_typed(now)}. {advice}"
            )


def _has_moved(then: str, now: str) -> bool:
    """Whether two import paths name one thing in a file that was moved or copied."""
    old, new = (Path(path.rpartition(":")[0]) for path in (then, now))
    if not (new.is_absolute() and Path(now).name == Path(then).name):
        return False
    return not (old.is_file() and new.is_file()) or old.read_bytes() == new.read_bytes()


def _typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def announced_changes(
    checkpoint: Checkpoint, config: Config, asked: Config, of_code: list[Change]
) -> list[Change]:
    """Logs and returns what a resume changes, but for placement that was worked out afresh."""
    unasked = PlacementSettings.model_fields.keys() - asked.model_fields_set
    found = changes_between(checkpoint.config, config, checkpoint.counters.steps)
    found += of_code
    if changes := [change for change in found if change["setting"] not in unasked]:
        texts = (
            f"{change['setting']} from {json.dumps(change['old'])} to {json.dumps(change['new'])}"
            for change in changes
        )
        log.info("Changing %s.", ", ".join(texts))
    return changes


def why_it_is_over(folder: RunFolder, checkpoint: Checkpoint, config: Config, asked: Config) -> str:
    """The reason why the run has no more to train with those settings, or empty if it has."""
    steps = checkpoint.counters.steps
    if steps >= config.total_steps:
        return f"This run already has its {config.total_steps:,} steps; raise --total-steps to go on."
    if status_of(folder) != "finished":
        return ""
    changes = [*checkpoint.changes, *changes_between(checkpoint.config, config, steps)]
    changes += edits_of_code(checkpoint, config, asked)

    def has_reached(enough: float, scores: dict[int, float]) -> bool:
        return any(at <= steps and score >= enough for at, score in scores.items())

    if config.eval_target is not None:
        metric = config.eval_metric.removeprefix("-")
        enough = score_of({metric: config.eval_target}, config.eval_metric)
        if has_reached(enough, Evaluations(folder, changes, config.eval_metric).scores()):
            return f"This run has reached its {metric}; change or clear --eval-target to go on."
    if (target := config.target_return) is not None and has_reached(
        target, _returns(folder, changes, config)
    ):
        return f"This run has reached its return of {target:g}; raise or clear --target-return to go on."
    return ""


def refuse_idle_changes(asked: Config, config: Config, checkpoint: Checkpoint, why_it_is_over: str) -> None:
    """A run that is over must not pass for one with other settings, such as the next seed."""
    stored = checkpoint.config
    for edit in edits_of_code(checkpoint, config, asked):
        if (name := edit["setting"].rpartition(" ")[2]) in asked.model_fields_set and task_began([edit]) >= 0:
            raise SettingsError(
                f"the code of {flag(name)} was edited since this run trained with {edit['old']}. "
                f"Choose another --run-dir. {why_it_is_over}"
            )
    minor = {*having(Trait.MINOR), *having(Trait.LIFELONG)}  # the latter differ only if a file has moved
    unit = (stored.num_workers or 1) * stored.population * stored.learners  # that num_envs was rounded up to
    for change in changes_between(stored, config, 0):
        name = change["setting"]
        was_raised = name == "num_envs" and 0 < change["old"] - change["new"] < unit
        if name in asked.model_fields_set - minor and not was_raised:
            raise SettingsError(
                f"{flag(name)} {_typed(change['new'])} is not what this run trained with, which was "
                f"{_typed(change['old'])}. Choose another --run-dir. {why_it_is_over}"
            )


def _returns(folder: RunFolder, changes: list[Change], config: Config) -> dict[int, float]:
    """The returns that count towards --target-return, by their steps."""
    if config.eval_every:
        return Evaluations(folder, changes).scores()
    began = task_began(changes)
    lines = (line for line in read_lines(folder.metrics) if line.get("episodes", 0) >= RECENT_EPISODES)
    return {
        line["steps"]: score_of(line, "episode_return", config.tasks)
        for line in lines
        if line["steps"] > began and TOO_MANY_TASKS not in line
    }
