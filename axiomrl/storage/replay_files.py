"""Keeps a replay in a folder. A save writes only the observations that are new since the last.

RING-START-STOP.npy holds those items of a ring that never changes. index.npz holds the other rings whole, and
every ring's count. It is written last, so a save that is cut off leaves the one before it intact.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from axiomrl.errors import SettingsError
from axiomrl.replay.ring import Ring
from axiomrl.replay.store import Replay
from axiomrl.storage.folder import writing_atomically
from axiomrl.storage.migrations import FORMAT_VERSION

INDEX = "index.npz"
FILE_BYTES = 200_000_000  # so that a save needs little memory of its own


def save_replay(replay: Replay, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    changing = {}
    bounds = [span.bounds.tolist() for span in replay.spans.values()]
    for place, ((name, ring), (oldest, count)) in enumerate(zip(replay.rings.items(), bounds, strict=True)):
        if name not in replay.unchanging:
            changing[name] = _items(ring, oldest, count)
            continue
        saved = max([oldest, *(stop for _, stop, _ in _pieces(folder, place))])
        most = max(1, FILE_BYTES // ring.items[0].nbytes)
        for start in range(saved, count, most):
            stop = min(start + most, count)
            with writing_atomically(folder / f"{place}-{start}-{stop}.npy") as file:
                np.save(file, _items(ring, start, stop))
    with writing_atomically(folder / INDEX) as file:
        np.savez(
            file,
            allow_pickle=False,
            format_version=FORMAT_VERSION,
            steps=replay.steps,
            counts=[count for _, count in bounds],
            **changing,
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
            if stop > count:  # left by a save that was cut off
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
    return ring.numbered(torch.arange(start, stop, device=ring.items.device)).cpu().numpy()


def _pieces(folder: Path, place: int) -> list[tuple[int, int, Path]]:
    files = ((path.stem.split("-"), path) for path in folder.glob(f"{place}-*-*.npy"))
    return sorted((int(start), int(stop), path) for (_, start, stop), path in files)
