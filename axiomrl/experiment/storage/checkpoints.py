"""Checkpoint files: their format, which to keep, and which to trust."""

import dataclasses
import io
import logging
import pickle
import re
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from axiomrl.config.files import lasting_settings, with_current_names
from axiomrl.config.given import pickles_in, with_pickles
from axiomrl.config.settings import Config
from axiomrl.engine.tally import Tally
from axiomrl.envs.roster import SHARED, Roster
from axiomrl.errors import SettingsError
from axiomrl.experiment.policies.population import Population
from axiomrl.experiment.storage.folder import FORMAT_VERSION, RunFolder, write_atomically

log = logging.getLogger(__name__)

_UNREADABLE = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, RuntimeError, ValueError)


class DamagedCheckpointError(SettingsError):
    pass


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    config: Config
    roster: Roster
    tally: Tally
    algorithms: list[dict[str, Any]]  # the state of each policy's, with its weights under "policy"
    coach: dict[str, Any]  # the state of the population or of the league

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        content = io.BytesIO(path.read_bytes())
        try:
            if zipfile.ZipFile(content).testzip():  # torch.load does not look at the checksums
                raise zipfile.BadZipFile("a checksum is wrong")
            content.seek(0)
            data = torch.load(content, map_location="cpu", weights_only=True)
        except _UNREADABLE as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise DamagedCheckpointError(f"{path} is damaged ({reason})") from None
        if not isinstance(data, dict) or "format_version" not in data:
            raise SettingsError(f"{path} is not an AxiomRL checkpoint")
        if data["format_version"] > FORMAT_VERSION:
            raise SettingsError(f"{path} has format {data['format_version']}, which needs a newer AxiomRL")
        if data["format_version"] == 1:
            data = _with_roster(data)
        roster = TypeAdapter(Roster).validate_python(data["roster"])
        tally = TypeAdapter(Tally).validate_python(data["tally"])
        config = Config(**with_pickles(with_current_names(data["config"]), data.get("objects", {})))
        return cls(config, roster, tally, data["algorithms"], data["coach"])

    @property
    def population(self) -> Population | None:
        return Population.load(self.coach) if self.roster.members > 1 else None

    def of_member(self, member: int | None = None) -> "Checkpoint":
        """As if the run had trained that member alone: by default the best."""
        members, roles, population = self.roster.members, len(self.roster.roles), self.population
        if member is not None and not 0 <= member < members:
            raise SettingsError(f"there is no member {member}: this run's are numbered 0 to {members - 1}")
        if population is None:
            return self
        member = population.ranking(self.config.population_metric)[0] if member is None else member
        config, roster = self.config.replace(population=1), dataclasses.replace(self.roster, members=1)
        return Checkpoint(config, roster, self.tally, self.algorithms[member * roles :][:roles], {})

    def check_fits(self, env: str, roster: Roster, critics_too: bool = False) -> None:
        critics_differ = list(roster.roles.values()) != list(self.roster.roles.values())
        if not roster.acts_like(self.roster) or (critics_too and critics_differ):
            raise SettingsError(
                f"the spaces of {env} differ from those that the weights were trained on; "
                "check the env, its arguments and its wrappers"
            )

    def to_bytes(self) -> bytes:
        data = {
            "format_version": FORMAT_VERSION,
            "config": lasting_settings(self.config),
            "objects": pickles_in(self.config.given()),
            "roster": dataclasses.asdict(self.roster),
            "tally": dataclasses.asdict(self.tally),
            "algorithms": _on_cpu(self.algorithms),
            "coach": self.coach,
        }
        torch.save(data, buffer := io.BytesIO())
        return buffer.getvalue()


class Checkpoints:
    """A run's step-N.pt (the latest few), milestone-N.pt and best.pt."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.checkpoints
        self.best = self._folder / "best.pt"

    def of_step(self, steps: int) -> Path:
        return self._folder / f"step-{steps}.pt"

    def numbered(self, kinds: str = "step|milestone") -> list[tuple[int, Path]]:
        """With their steps, newest first."""
        names = (
            (re.fullmatch(rf"(?:{kinds})-(\d+)\.pt", path.name), path) for path in self._folder.glob("*.pt")
        )
        return sorted(((int(match[1]), path) for match, path in names if match), reverse=True)

    def newest(self, set_damaged_aside: bool = False) -> Checkpoint:
        """The newest whole one. Only the run that holds the folder may set others aside."""
        damaged = []
        for _, path in self.numbered():
            try:
                checkpoint = Checkpoint.read(path)
            except FileNotFoundError:  # pruned just now by the run
                continue
            except DamagedCheckpointError as error:
                damaged.append((path, error))
                continue
            for bad, why in damaged:
                log.warning("%s; falling back to %s.", why, path.name)
                if set_damaged_aside:
                    bad.replace(bad.with_suffix(".damaged"))
            return checkpoint
        if damaged:
            raise SettingsError(f"{damaged[0][1]}, and no earlier checkpoint is whole")
        raise SettingsError(f"{self._folder.parent} has no checkpoint")

    def save(self, checkpoint: Checkpoint) -> None:
        content, steps, config = checkpoint.to_bytes(), checkpoint.tally.steps, checkpoint.config
        self._folder.mkdir(exist_ok=True)
        write_atomically(self.of_step(steps), content)
        for _, old in self.numbered("step")[config.keep_checkpoints :]:
            old.unlink()

        if every := config.milestone_every:
            latest = max((steps for steps, _ in self.numbered("milestone")), default=0)
            if steps // every > latest // every:
                write_atomically(self._folder / f"milestone-{steps}.pt", content)
        score = None if config.eval_every else checkpoint.tally.episodes.mean_return
        if score is not None and (self._best_score is None or score >= self._best_score):
            write_atomically(self.best, content)
            self._best_score = score

    @cached_property
    def _best_score(self) -> float | None:
        try:
            return Checkpoint.read(self.best).tally.episodes.mean_return
        except (FileNotFoundError, DamagedCheckpointError):
            return None


def open_checkpoint(run: str | Path, best: bool = False) -> Checkpoint:
    """The latest or the best checkpoint of a run's folder, or the one in a given file."""
    folder = RunFolder(run)
    if folder.path.is_file():
        return Checkpoint.read(folder.path)
    if not folder.checkpoints.is_dir():
        raise SettingsError(f"{folder.path} is not a run: it has no checkpoints folder")
    checkpoints = Checkpoints(folder)
    if best and not checkpoints.best.exists():
        raise SettingsError(f"{folder.path} has no best checkpoint, since none has a score yet")
    return Checkpoint.read(checkpoints.best) if best else checkpoints.newest()


def _with_roster(data: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held one policy."""
    return data | {
        "roster": {"roles": {SHARED: data["layout"]}, "agents": {}},
        "tally": data["tally"] | {"gradient_steps": data["algorithm"]["optimizer"]["steps"]},
        "algorithms": [data["algorithm"] | {"kind": "actor-critic"}],
        "coach": {},
    }


def _on_cpu(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _on_cpu(value) for key, value in state.items()}
    if isinstance(state, list):
        return [_on_cpu(value) for value in state]
    return state.cpu() if isinstance(state, torch.Tensor) else state
