"""Checkpoint files: their format, which to keep, and which are whole."""

import io
import logging
import re
import warnings
import zipfile
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import TypeAdapter
from torch.utils._pytree import tree_map_only

from axiomrl.config.code_paths import anchored
from axiomrl.config.files import lasting_settings
from axiomrl.config.settings import Config, having
from axiomrl.config.traits import Trait
from axiomrl.config.types import is_on_hub
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import ObservationPart
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.learner.pbt import Population
from axiomrl.models.keys import parts_named
from axiomrl.models.transfer import differences, in_order_of
from axiomrl.shared.counters import Counters, has_crossed
from axiomrl.shared.task_scores import OVER_COST_LIMIT, is_no_worse
from axiomrl.storage.changes import Change, task_began
from axiomrl.storage.folder import RunFolder, write_atomically
from axiomrl.storage.hub import as_typed, is_download, local_path
from axiomrl.storage.migrations import FORMAT_VERSION, check_format, migrated
from axiomrl.usercode.objects import pickles_in, with_pickles
from axiomrl.usercode.snapshot import Kept
from axiomrl.usercode.stored import StoredCode

log = logging.getLogger(__name__)

_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, OverflowError)
OUR_NAMES = r"((step|milestone|best)-\d+|best)\.pt"


class DamagedCheckpointError(SettingsError):
    """A file is one of our checkpoints, but not whole."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    policy_map: PolicyMap
    counters: Counters
    algorithms: list[dict[str, Any]]  # the state of each policy's algorithm, with its weights under "policy"
    trainer: dict[str, Any]  # the state of PBT or of self-play
    changes: tuple[Change, ...] = ()
    fingerprints: dict[str, str] = field(default_factory=dict)  # of its objects, teacher and dataset
    code: tuple[Kept, ...] = ()  # the user's files that it loaded
    signatures: tuple[str, ...] = ()  # of the user who trained it, for what its settings name
    folder: RunFolder | None = None  # of the run that it was read from
    copies: Path | None = None  # where that copy lies, once `trust.admit` has found that it may run
    envs: list[bytes] = field(default_factory=list, kw_only=True)  # each env's own state, as a pickle
    is_pushed: bool = field(default=False, kw_only=True)  # it has weights, and nothing to resume from

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Opens a checkpoint of any release. It runs no code, and needs no GPU."""
        data = _load(path)
        check_format(data["format_version"], path)
        try:
            data = migrated(data)
            config = Config.stored(with_pickles(data["config"] | {"config": data["preset"]}, data["objects"]))
            if "pushed" in data:  # a file that it names without a folder is the reader's own
                paths = {name: anchored(getattr(config, name)) for name in having(Trait.NAMES_CODE)}
                config = config.replace(**paths)
            return cls(
                config,
                _validator(PolicyMap).validate_python(data["agents"]),
                _validator(Counters).validate_python(data["counters"]),
                data["algorithms"],
                data["population"],
                tuple(data["changes"]),
                data["fingerprints"],
                tuple(cast(Kept, {key: kept[key] for key in Kept.__annotations__}) for kept in data["code"]),
                () if is_download(path) else tuple(data.get("signatures", ())),  # never the user's own
                RunFolder(path.absolute().parent.parent),
                envs=[state.numpy().tobytes() for state in data.get("envs", ())],
                is_pushed="pushed" in data,
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            problem = f"{path.resolve()} is not an AxiomRL checkpoint, or was edited: {error!r}"
            raise SettingsError(problem) from None

    @property
    def stored_code(self) -> StoredCode:
        return StoredCode(self.code, self.copies)

    @property
    def population(self) -> Population | None:
        """The members' settings and scores, or None if the run has no population."""
        return Population.load(self.trainer) if self.policy_map.members > 1 else None

    @property
    def training_scores(self) -> dict[str, float]:
        """The scores that pick best.pt if there are no evaluations. In self-play, the rating decides."""
        metrics = self.counters.episodes.metrics
        if "rating" not in self.trainer:
            return dict(metrics)
        is_over = metrics.get(OVER_COST_LIMIT, bool(self.config.cost_key))
        return {"episode_return": self.trainer["rating"]} | ({OVER_COST_LIMIT: 1} if is_over else {})

    def of_member(self, member: int | None = None) -> "Checkpoint":
        """Returns the checkpoint of one member of a population, by default the best member."""
        members = self.policy_map.members
        if member is not None and not 0 <= member < members:
            raise SettingsError(f"there is no member {member}: this run's are numbered 0 to {members - 1}")
        if (population := self.population) is None:
            return self
        if member is None:
            member = population.ranking(self.config.population_metric)[0]
        roles = len(self.policy_map.roles)
        algorithms = self.algorithms[member * roles :][:roles]
        alone = replace(self.policy_map, members=1)
        config = self.config.replace(population=1)
        return replace(self, config=config, policy_map=alone, algorithms=algorithms, trainer={})

    def fitted(self, env: str, policy_map: PolicyMap, critics_too: bool = False) -> PolicyMap:
        """Returns that env's policy map, with its spaces scaled and ordered as these weights expect.

        Raises SettingsError, with what differs, if the checkpoint's policies cannot play that env.
        """
        if found := differences(self.policy_map, policy_map, self.config, critics_too):
            switches = {
                "--no-preprocess": self.config.preprocess,
                "--no-mask-method": self.config.mask_method,
                "--mask-key none": self.config.mask_key != "none",
            }
            hints = "".join(f" They were trained with {off}." for off, is_on in switches.items() if not is_on)
            raise SettingsError(
                f"the spaces of {env} differ from those that the weights were trained on: {found}. "
                f"Check the env, its arguments and its wrappers.{hints}"
            )
        return self.with_its_scaling(policy_map)

    def with_its_scaling(self, policy_map: PolicyMap) -> PolicyMap:
        """Like `fitted`, but it leaves alone any part of the spaces that these weights do not know."""
        known = self.policy_map.layouts
        learned = {part: part for layout in known for part in layout.observations}

        raw = [part for layout in known for part in parts_named(layout, self.config.raw_keys, "raw_keys")]
        raw_floats = {part.field for part in raw if part.dtype == "float32"}

        def part_as_learned(part: ObservationPart) -> ObservationPart:
            if part.field in raw_floats:  # as earlier releases gave raw integers too
                part = part.as_floats
            then = learned.get(part, part)
            if then.remainders > part.remainders:
                return replace(then, is_read=part.is_read)
            return replace(part, is_flags=then.is_flags)

        def as_learned(layout: Layout) -> Layout:
            actions = next((own.actions for own in known if own.actions == layout.actions), layout.actions)
            parts = map(part_as_learned, layout.observations)
            return replace(layout, actions=actions, observations=tuple(parts))

        return in_order_of(self.policy_map, policy_map).changed(as_learned)

    def to_bytes(self) -> bytes:
        data = {
            "format_version": FORMAT_VERSION,
            "config": lasting_settings(self.config),
            "preset": self.config.config,
            "objects": pickles_in(self.config.given()),
            "agents": asdict(self.policy_map),
            "counters": asdict(self.counters),
            "algorithms": tree_map_only(torch.Tensor, torch.Tensor.cpu, self.algorithms),
            "population": self.trainer,
            "envs": [torch.frombuffer(bytearray(state), dtype=torch.uint8) for state in self.envs],
            "changes": list(self.changes),
            "fingerprints": self.fingerprints,
            "code": list(self.code),
            "signatures": list(self.signatures),
        } | ({"pushed": True} if self.is_pushed else {})
        torch.save(data, buffer := io.BytesIO())
        return buffer.getvalue()


@cache  # building a validator takes about as long as reading a small checkpoint
def _validator(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _load(path: Path) -> dict[str, Any]:
    """A checkpoint file's content. It tells a damaged file of ours from a file of another program."""
    content = path.read_bytes()
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load does not look at the checksums
            raise zipfile.BadZipFile("a checksum is wrong")
    except _UNREADABLE as error:
        if re.fullmatch(OUR_NAMES, path.name) or content.startswith(b"PK"):
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise DamagedCheckpointError(f"{path.resolve()} is damaged ({reason})") from None
    data = None
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        data = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    if data is None and b"mask_source" in content:  # a key that only our checkpoints have
        raise DamagedCheckpointError(f"{path.resolve()} is damaged (torch cannot read it)")
    if not isinstance(data, dict) or "format_version" not in data:
        raise SettingsError(f"{path.resolve()} is not an AxiomRL checkpoint")
    return data


class Checkpoints:
    """A run's step-N.pt (the latest few), milestone-N.pt and best.pt."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.checkpoints
        self.best = self._folder / "best.pt"
        self._best_scores: dict[str, float] | None = None

    def of_step(self, steps: int) -> Path:
        return self._folder / f"step-{steps}.pt"

    def numbered(self, kinds: str = "step|milestone", suffix: str = ".pt") -> list[tuple[int, Path]]:
        """The files of those kinds, each with its steps, newest first."""
        files = self._folder.glob(f"*{suffix}")
        matches = ((re.fullmatch(rf"(?:{kinds})-(\d+)", file.stem), file) for file in files)
        return sorted(((int(match[1]), file) for match, file in matches if match), reverse=True)

    def newest(self, set_damaged_aside: bool = False) -> Checkpoint:
        """The newest whole checkpoint, perhaps best.pt. Only the run itself may set damaged ones aside."""
        damaged = []
        found = None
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
        """Writes step-N.pt and deletes the oldest. It also writes a milestone or best.pt if one is due."""
        content = checkpoint.to_bytes()
        steps = checkpoint.counters.steps
        config = checkpoint.config
        self._folder.mkdir(exist_ok=True)
        write_atomically(self.of_step(steps), content)
        for _, old in self.numbered("step")[config.keep_checkpoints :]:
            old.unlink()

        if every := config.milestone_every:
            latest = max((steps for steps, _ in self.numbered("milestone")), default=0)
            if has_crossed(latest, steps, every):
                write_atomically(self._folder / f"milestone-{steps}.pt", content)
        scores = {} if config.eval_every else checkpoint.training_scores
        if scores.get("episode_return") is None:
            return
        if self._best_scores is None and (best := self.read_best()):
            self._best_scores = best.training_scores
            if best.counters.steps <= task_began(checkpoint.changes):
                self._best_scores = None
                self.retire_best(best, "is from before the task changed")
        if not scores.get(OVER_COST_LIMIT) and is_no_worse(scores, self._best_scores or {}, "episode_return"):
            write_atomically(self.best, content)
            self._best_scores = scores


def open_checkpoint(run: str | Path, best: bool = False) -> Checkpoint:
    """The latest or the best checkpoint of a run's folder, or the one in a given file.

    Nothing that it names may be imported before `trust.admit` has passed it.
    """
    folder = RunFolder(local_path(run))
    name = as_typed(run) if is_on_hub(run) else folder.path
    checkpoints = Checkpoints(folder)
    if folder.path.is_file():
        return Checkpoint.read(folder.path)
    if not folder.checkpoints.is_dir():
        raise SettingsError(f"{name} is not a run: it has no checkpoints folder")
    if best and not checkpoints.best.exists():
        raise SettingsError(
            f"{name} has no best checkpoint, since none has a score yet, within any --cost-limit"
        )
    return Checkpoint.read(checkpoints.best) if best else checkpoints.newest()
