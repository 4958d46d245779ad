"""Gathers what `axiomrl push` publishes of a run. It runs none of the run's code."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from axiomrl.storage.checkpoints import Checkpoint, Checkpoints, open_checkpoint
from axiomrl.storage.folder import RunFolder, parsed_line
from axiomrl.storage.hub import local_path
from axiomrl.storage.model_card import model_card, what_readers_need
from axiomrl.storage.pushed import Files, code_files, pushed_checkpoint, record_files, refuse_local_paths


class Push:
    """A run's latest checkpoint and its best one, so that hf://NAME opens as the run does; or one alone."""

    def __init__(
        self, run: str, best: bool, member: int | None, with_code: bool, revealed: Collection[str]
    ) -> None:
        path = local_path(run)
        main = open_checkpoint(path, best)
        folder = main.folder or RunFolder(path)
        stored = Checkpoints(folder)
        is_best = path.name == stored.best.name if path.is_file() else best
        originals = {stored.best if is_best else stored.of_step(main.counters.steps): main}
        if path.is_dir() and not best and (best_one := stored.read_best()):
            originals[stored.best] = best_one
        self._checkpoints = {
            str(file.relative_to(folder.path)): pushed_checkpoint(
                original if member is None else _member_of(original, member), with_code, revealed
            )
            for file, original in originals.items()
        }
        pushed = next(iter(self._checkpoints.values()))
        self.steps = pushed.counters.steps
        self.needs = what_readers_need(pushed)
        self._files = record_files(pushed, folder)
        is_taken_out = path.is_file() and path.absolute().parent != folder.checkpoints
        # A population's curves are of all its members, and its evaluations of whichever member led.
        if is_taken_out or (member is not None and main.population):
            self._files.pop(folder.metrics.name, None)
            self._files.pop(folder.evaluations.name, None)
        for name, checkpoint in self._checkpoints.items():
            self._files |= {name: checkpoint.to_bytes()} | code_files(checkpoint, folder)
        of_code = [Path(kept["folder"]) for original in originals.values() for kept in original.code]
        folders = [Path.home(), Path.cwd(), folder.path, *of_code]
        refuse_local_paths(self._files, folders)

    def files(self, address: str) -> Files:
        """All files, with a model card for the repository at that address."""
        lines = map(parsed_line, self._files.get("evaluations.jsonl", b"").splitlines())
        card = model_card(address, self._checkpoints, list(filter(None, lines)))
        return {"README.md": card.encode()} | self._files


def _member_of(checkpoint: Checkpoint, member: int) -> Checkpoint:
    """One member of a population, with the settings and the training scores that are its own."""
    alone = checkpoint.of_member(member)
    if not (population := checkpoint.population):
        return alone
    prefix, episodes = f"policy/{member}/", checkpoint.counters.episodes
    own = {
        name.removeprefix(prefix): mean for name, mean in episodes.metrics.items() if name.startswith(prefix)
    }
    return replace(
        alone,
        config=alone.config.replace(**population.members[member].settings),
        counters=replace(checkpoint.counters, episodes=replace(episodes, metrics=own)),
    )
