"""Checkpoint files: their format, which to keep, and which to trust."""

import dataclasses
import io
import logging
import re
import warnings
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch.utils._pytree import tree_map_only

from axiomrl.config.files import lasting_settings
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.learner.pbt import Population
from axiomrl.models.compatibility import differences
from axiomrl.shared.counters import Counters, has_crossed
from axiomrl.storage.changes import Change, task_began
from axiomrl.storage.folder import FORMAT_VERSION, RunFolder, write_atomically
from axiomrl.storage.migrations import OLDEST_FORMAT, migrated
from axiomrl.usercode.objects import pickles_in, with_pickles
from axiomrl.usercode.snapshot import Kept, recall_code

log = logging.getLogger(__name__)

_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError)
OUR_NAMES = r"((step|milestone|best)-\d+|best)\.pt"


class DamagedCheckpointError(SettingsError):
    """A file is one of our checkpoints, but not whole."""

    pass


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on from one step, or to act."""

    config: Config
    policy_map: PolicyMap
    counters: Counters
    algorithms: list[dict[str, Any]]  # the state of each policy's, with its weights under "policy"
    trainer: dict[str, Any]  # the state of PBT or of self-play
    changes: tuple[Change, ...] = ()
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)  # of the code that it names
    code: tuple[Kept, ...] = ()  # the run's copy of that code

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """From a file of any format so far. It runs no code, and needs no GPU."""
        content = io.BytesIO(path.read_bytes())
        try:
            if zipfile.ZipFile(content).testzip():  # torch.load does not look at the checksums
                raise zipfile.BadZipFile("a checksum is wrong")
        except _UNREADABLE as error:
            if re.fullmatch(OUR_NAMES, path.name) or content.getvalue().startswith(b"PK"):
                reason = str(error).partition("\n")[0] or type(error).__name__
                raise DamagedCheckpointError(f"{path.resolve()} is damaged ({reason})") from None
        data = None
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # it is whole, but another's
            data = torch.load(io.BytesIO(content.getvalue()), map_location="cpu", weights_only=True)
        if not isinstance(data, dict) or "format_version" not in data:
            if data is None and b"format_version" in content.getvalue():
                raise DamagedCheckpointError(f"{path.resolve()} is damaged (torch cannot read it)")
            raise SettingsError(f"{path.resolve()} is not an AxiomRL checkpoint")
        if data["format_version"] > FORMAT_VERSION:
            raise SettingsError(f"{path} has format {data['format_version']}, which needs a newer AxiomRL")
        if data["format_version"] < OLDEST_FORMAT:
            raise SettingsError(f"{path} has format {data['format_version']}, from before the first release")
        try:
            return cls._of(migrated(data))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise SettingsError(
                f"{path.resolve()} is not an AxiomRL checkpoint, or was edited: {error!r}"
            ) from None

    @classmethod
    def _of(cls, data: dict[str, Any]) -> "Checkpoint":
        policy_map = TypeAdapter(PolicyMap).validate_python(data["agents"])
        counters = TypeAdapter(Counters).validate_python(data["counters"])
        config = Config.stored(with_pickles(data["config"] | {"config": data["preset"]}, data["objects"]))
        history = tuple(data["changes"]), data["fingerprints"], tuple(data["code"])
        return cls(config, policy_map, counters, data["algorithms"], data["population"], *history)

    @property
    def population(self) -> Population | None:
        """None unless the run has one."""
        return Population.load(self.trainer) if self.policy_map.members > 1 else None

    def of_member(self, member: int | None = None) -> "Checkpoint":
        """As if the run had trained that member alone: by default the best."""
        members, roles, population = self.policy_map.members, len(self.policy_map.roles), self.population
        if member is not None and not 0 <= member < members:
            raise SettingsError(f"there is no member {member}: this run's are numbered 0 to {members - 1}")
        if population is None:
            return self
        member = population.ranking(self.config.population_metric)[0] if member is None else member
        config, policy_map = (
            self.config.replace(population=1),
            dataclasses.replace(self.policy_map, members=1),
        )
        return Checkpoint(
            config, policy_map, self.counters, self.algorithms[member * roles :][:roles], {}, self.changes
        )

    def fitted(self, env: str, policy_map: PolicyMap, critics_too: bool = False) -> PolicyMap:
        """That env's map, with actions scaled as the weights were trained to give them.

        Raises SettingsError, with what differs, unless its policies can play that env.
        """
        if found := differences(self.policy_map, policy_map, self.config, critics_too):
            raise SettingsError(
                f"the spaces of {env} differ from those that the weights were trained on: {found}. "
                "Check the env, its arguments and its wrappers."
            )
        return self.with_its_scaling(policy_map)

    def with_its_scaling(self, policy_map: PolicyMap) -> PolicyMap:
        """That map, with the actions and observations that these weights know scaled as they learned them."""
        known = self.policy_map.layouts
        flags = {part: part.is_flags for layout in known for part in layout.observations}

        def as_learned(layout: Layout) -> Layout:
            actions = next((own.actions for own in known if own.actions == layout.actions), layout.actions)
            parts = (
                dataclasses.replace(part, is_flags=flags.get(part, part.is_flags))
                for part in layout.observations
            )
            return dataclasses.replace(layout, actions=actions, observations=tuple(parts))

        return policy_map.changed(as_learned)

    def to_bytes(self) -> bytes:
        """The content of its file."""
        data = {
            "format_version": FORMAT_VERSION,
            "config": lasting_settings(self.config),
            "preset": self.config.config,
            "objects": pickles_in(self.config.given()),
            "agents": dataclasses.asdict(self.policy_map),
            "counters": dataclasses.asdict(self.counters),
            "algorithms": tree_map_only(torch.Tensor, torch.Tensor.cpu, self.algorithms),
            "population": self.trainer,
            "changes": list(self.changes),
            "fingerprints": self.fingerprints,
            "code": list(self.code),
        }
        torch.save(data, buffer := io.BytesIO())
        return buffer.getvalue()


class Checkpoints:
    """A run's step-N.pt (the latest few), milestone-N.pt and best.pt."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.checkpoints
        self.best = self._folder / "best.pt"
        self._best_score: float | None = None

    def of_step(self, steps: int) -> Path:
        """The file for those steps, whether or not it is there."""
        return self._folder / f"step-{steps}.pt"

    def numbered(self, kinds: str = "step|milestone") -> list[tuple[int, Path]]:
        """With their steps, newest first."""
        names = (
            (re.fullmatch(rf"(?:{kinds})-(\d+)\.pt", path.name), path) for path in self._folder.glob("*.pt")
        )
        return sorted(((int(match[1]), path) for match, path in names if match), reverse=True)

    def newest(self, set_damaged_aside: bool = False) -> Checkpoint:
        """The newest whole one, which may be best.pt. Only the folder's own run may set others aside."""
        damaged, found = [], None
        for _, path in self.numbered():
            try:
                found = Checkpoint.read(path)
                break
            except FileNotFoundError:  # pruned just now by the run
                continue
            except DamagedCheckpointError as error:
                damaged.append((path, error))
        best = self.read_best() if damaged or not found else None
        if best and (not found or best.counters.steps > found.counters.steps):
            found, path = best, self.best
        if found is None:
            if damaged:
                raise SettingsError(f"{damaged[0][1]}, and no earlier checkpoint is whole")
            raise SettingsError(f"{self._folder.parent.resolve()} has no checkpoint")
        for bad, why in damaged:
            log.warning("%s; falling back to %s.", why, path.name)
            if set_damaged_aside:
                bad.replace(bad.with_suffix(".damaged"))
        if set_damaged_aside and found is best:
            write_atomically(self.of_step(found.counters.steps), self.best.read_bytes())
        return found

    def read_best(self) -> Checkpoint | None:
        """best.pt, if it is there and whole."""
        with suppress(FileNotFoundError, DamagedCheckpointError):
            return Checkpoint.read(self.best)
        return None

    def retire_best(self, best: Checkpoint, why: str) -> None:
        """Keeps best.pt for good under another name, since what follows cannot be compared with it."""
        kept = self.best.with_stem(f"best-{best.counters.steps}")
        while kept.exists() and kept.read_bytes() != self.best.read_bytes():
            kept = kept.with_stem(f"{kept.stem}-again")
        self.best.replace(kept)
        log.info("best.pt %s, so it is kept as %s.", why, kept.name)

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes it, drops the oldest, and makes it a milestone or the best if it is one."""
        content, steps, config = checkpoint.to_bytes(), checkpoint.counters.steps, checkpoint.config
        self._folder.mkdir(exist_ok=True)
        write_atomically(self.of_step(steps), content)
        for _, old in self.numbered("step")[config.keep_checkpoints :]:
            old.unlink()

        if every := config.milestone_every:
            latest = max((steps for steps, _ in self.numbered("milestone")), default=0)
            if has_crossed(latest, steps, every):
                write_atomically(self._folder / f"milestone-{steps}.pt", content)
        score = None if config.eval_every else checkpoint.counters.episodes.mean_return
        if score is None:
            return
        if self._best_score is None and (best := self.read_best()):
            self._best_score = best.counters.episodes.mean_return
            if best.counters.steps <= task_began(checkpoint.changes):
                self._best_score = None
                self.retire_best(best, "is from before the task changed")
        if self._best_score is None or score >= self._best_score:
            write_atomically(self.best, content)
            self._best_score = score


def open_checkpoint(run: str | Path, best: bool = False, no_code: bool = False) -> Checkpoint:
    """The latest or the best checkpoint of a run's folder, or the one in a given file.

    From then on, the run's copies stand in for any of its code that is gone, unless `no_code`.
    """
    folder = RunFolder(run)
    is_file = folder.path.is_file()
    checkpoint = Checkpoint.read(folder.path) if is_file else _of_run(folder, best)
    recall_code(checkpoint.code, RunFolder(folder.path.parent.parent) if is_file else folder, no_code)
    return checkpoint


def _of_run(folder: RunFolder, best: bool) -> Checkpoint:
    if not folder.checkpoints.is_dir():
        raise SettingsError(f"{folder.path} is not a run: it has no checkpoints folder")
    checkpoints = Checkpoints(folder)
    if best and not checkpoints.best.exists():
        raise SettingsError(f"{folder.path} has no best checkpoint, since none has a score yet")
    return Checkpoint.read(checkpoints.best) if best else checkpoints.newest()
