"""Keeps a replay in a folder. Each observation is written once, by a thread, as training goes on.

RING-START-STOP.npy holds those items of a ring that never changes. index.npz holds the other rings whole, and
every ring's count. It is written last, so a save that is cut off leaves the one before it intact.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch

from axiomrl.errors import SettingsError
from axiomrl.replay.ring import Ring
from axiomrl.replay.store import Replay
from axiomrl.storage.folder import writing_atomically
from axiomrl.storage.migrations import FORMAT_VERSION

log = logging.getLogger(__name__)

INDEX = "index.npz"
FILE_BYTES = 32_000_000
JOB_BYTES = 100_000_000  # copied for the thread at a time, so that a save needs little memory of its own
LOOK_SECONDS = 1.0  # between two looks for a file's worth of new observations
WAITED_SHARE = 0.01  # of the time since the last save: how long training waits for this one to reach the disk


class Copied(NamedTuple):
    """A file's content, copied out of the replay."""

    size: int
    write: Callable[[], None]


class ReplayWriter:
    """Saves each replay in its folder. Only the calling thread touches a replay, or its device."""

    def __init__(self, replays: dict[Path, Replay]) -> None:
        self._replays = replays
        self._job: Future[None] = Future()
        self._job.set_result(None)
        self._saved_at = self._looked_at = monotonic()

    def write_ahead(self) -> None:
        """Writes the observations that fill whole files, so that a save has few left. It never waits."""
        if monotonic() - self._looked_at < LOOK_SECONDS or not self._job.done() or self._job.exception():
            return
        files = _one_job(file for place in self._replays.items() for file in _new_files(*place, False))
        if sum(file.size for file in files) < JOB_BYTES:
            self._looked_at = monotonic()
        if files:
            self._start(files)

    def save(self) -> None:
        """Saves the replays as they are now. It may return before they are on the disk."""
        wait([self._job])
        files = (file for place in self._replays.items() for file in _new_files(*place, True))
        has_begun = False
        while copied := _one_job(files):
            if has_begun and self._job.exception():  # an index must not name files that are missing
                break
            self._start(copied)
            has_begun = True
        wait([self._job], WAITED_SHARE * (monotonic() - self._saved_at))
        self._saved_at = monotonic()

    def finish(self) -> None:
        """Waits for the last save. Raises OSError if that has failed."""
        self._job.result()

    def _start(self, files: list[Copied]) -> None:
        pool = ThreadPoolExecutor(1, "replay")
        self._job = pool.submit(_write_all, files)
        pool.shutdown(wait=False)


def _one_job(files: Iterator[Copied]) -> list[Copied]:
    taken: list[Copied] = []
    while sum(file.size for file in taken) < JOB_BYTES and (file := next(files, None)):
        taken.append(file)
    return taken


def _write_all(files: list[Copied]) -> None:
    try:
        while files:
            files.pop(0).write()
    except OSError as error:
        log.warning("Could not save the replay: %s. The one saved before is kept.", error.strerror or error)
        raise


def _new_files(folder: Path, replay: Replay, to_the_end: bool) -> Iterator[Copied]:
    """The whole files of new observations. With `to_the_end`, also the rest of them, and then the index."""
    bounds = [span.bounds.tolist() for span in replay.spans.values()]
    rings = [*zip(replay.rings.items(), bounds, strict=True)]
    for place, ((name, ring), (oldest, count)) in enumerate(rings):
        if name in replay.unchanging:
            saved = max([oldest, *(stop for _, stop, _ in _pieces(folder, place))])
            most = max(1, FILE_BYTES // max(1, ring.items[0].nbytes))
            for start in range(saved, count if to_the_end else count - most + 1, most):
                items = _items(ring, start, min(start + most, count))
                yield Copied(items.nbytes, partial(_write_piece, folder, place, start, items, oldest))
    if to_the_end:
        changing = {
            name: _items(ring, *span) for (name, ring), span in rings if name not in replay.unchanging
        }
        size = sum(items.nbytes for items in changing.values())
        yield Copied(size, partial(_write_index, folder, replay.steps, bounds, changing))


def _write_piece(folder: Path, place: int, start: int, items: np.ndarray, oldest: int) -> None:
    """It first drops the files that came after the last index, and whose items have left the ring since."""
    folder.mkdir(parents=True, exist_ok=True)
    if gone := [(first, path) for first, stop, path in _pieces(folder, place) if stop <= oldest]:
        indexed = _indexed_count(folder, place)
        for path in (path for first, path in gone if first >= indexed):
            path.unlink()
    with writing_atomically(folder / f"{place}-{start}-{start + len(items)}.npy") as file:
        np.save(file, items)


def _indexed_count(folder: Path, place: int) -> int:
    if not (folder / INDEX).exists():
        return 0
    with np.load(folder / INDEX) as index:
        return int(index["counts"][place : place + 1].sum())


def _write_index(folder: Path, steps: int, bounds: list[list[int]], changing: dict[str, np.ndarray]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    counts = [count for _, count in bounds]
    with writing_atomically(folder / INDEX) as file:
        np.savez(
            file, allow_pickle=False, format_version=FORMAT_VERSION, steps=steps, counts=counts, **changing
        )
    for place, (oldest, _) in enumerate(bounds):
        for _, stop, path in _pieces(folder, place):
            if stop <= oldest:
                path.unlink()


def load_replay(replay: Replay, folder: Path) -> None:
    """Fills an empty replay, of any capacity. Raises SettingsError if the files are damaged."""
    counts = [0] * len(replay.rings)
    if (folder / INDEX).exists():
        try:
            counts = _read(replay, folder)
        except Exception as error:  # NumPy, zipfile and torch each have several kinds
            cause = str(error).partition(". ")[0]  # NumPy goes on to suggest an unsafe load
            raise SettingsError(
                f"the replay in {folder.resolve()} is damaged ({cause}); remove it to go on without"
            ) from None
    for place, count in enumerate(counts):
        for _, stop, path in _pieces(folder, place):
            if stop > count:  # written ahead, or by a save that was cut off
                path.unlink()


def _read(replay: Replay, folder: Path) -> list[int]:
    with np.load(folder / INDEX) as index:
        counts = index["counts"].tolist()
        replay.step_count.fill_(int(index["steps"]))
        first_row = counts[0] - len(index["next"])
        rings = list(replay.rings.items())
        # An observation's remainders come last. Where the files hold float32 alone, they stay 0.
        while len(rings) > len(counts):
            if (name := rings.pop()[0]) not in replay.observed:
                raise ValueError(f"it has no {name}")
        for place, ((name, ring), count) in enumerate(zip(rings, counts, strict=True)):
            if name in replay.unchanging:
                pieces = (
                    (start, np.load(path)) for start, stop, path in _pieces(folder, place) if stop <= count
                )
                oldest, stop = _fill(ring, pieces)
            else:
                oldest, stop = _fill(ring, [(first_row, index[name])])
            if stop != count:
                raise ValueError(f"the newest part of {name} is missing")
            if replay.spans[name] is replay.spans["next"]:
                if oldest > max(first_row, count - ring.capacity):
                    raise ValueError("some of its observations are missing")
                oldest = max(oldest, first_row)
            replay.spans[name].bounds.copy_(torch.tensor([oldest, count]))
    replay.reindex()
    return counts


def _fill(ring: Ring, pieces: Iterable[tuple[int, np.ndarray]]) -> tuple[int, int]:
    """Writes items, each piece with its first number. Returns the span that is then held with no gap."""
    oldest = stop = 0
    for start, values in pieces:
        oldest = oldest if start == stop else start
        stop = start + len(values)
        newest = torch.from_numpy(values[-ring.capacity :]).to(ring.items.device)
        if newest.shape[1:] != ring.items.shape[1:]:
            raise ValueError("its rows have another shape")
        ring.write(torch.arange(stop - len(newest), stop, device=newest.device) % ring.capacity, newest)
    return max(oldest, stop - ring.capacity), stop


def _items(ring: Ring, start: int, stop: int) -> np.ndarray:
    """A copy of the items with those numbers."""
    first, count = start % ring.capacity, stop - start
    head = ring.items[first : min(first + count, ring.capacity)]
    return np.concatenate([head.cpu().numpy(), ring.items[: count - len(head)].cpu().numpy()])


def _pieces(folder: Path, place: int) -> list[tuple[int, int, Path]]:
    files = ((path.stem.split("-"), path) for path in folder.glob(f"{place}-*-*.npy"))
    return sorted((int(start), int(stop), path) for (_, start, stop), path in files)
