"""Keeps a replay in a folder. A save writes only the observations that are new since the last.

RING-START-STOP.npy holds those items of a ring that never changes. index.npz holds the other rings whole, and
every ring's count. It is written last, so a save that is cut off leaves the one before it intact.
"""

import zipfile
from pathlib import Path

import numpy as np

from axiomrl.errors import SettingsError
from axiomrl.replay.ring import Ring
from axiomrl.replay.store import Replay
from axiomrl.storage.folder import FORMAT_VERSION, writing_atomically

INDEX = "index.npz"
FILE_BYTES = 200_000_000  # so that a save needs little memory of its own


def save_replay(replay: Replay, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    changing = {}
    for place, (name, ring) in enumerate(replay.rings.items()):
        if name not in replay.unchanging:
            changing[name] = ring[np.arange(ring.oldest, ring.count)]
            continue
        saved, most = (
            max([ring.oldest, *(stop for _, stop, _ in _pieces(folder, place))]),
            _items_per_file(ring),
        )
        for start in range(saved, ring.count, most):
            stop = min(start + most, ring.count)
            with writing_atomically(folder / f"{place}-{start}-{stop}.npy") as file:
                np.save(file, ring[np.arange(start, stop)])
    counts = [ring.count for ring in replay.rings.values()]
    with writing_atomically(folder / INDEX) as file:
        np.savez(
            file,
            allow_pickle=False,
            format_version=FORMAT_VERSION,
            steps=replay.steps,
            counts=counts,
            **changing,
        )
    for place, ring in enumerate(replay.rings.values()):
        for _, stop, path in _pieces(folder, place):
            if stop <= ring.oldest:
                path.unlink()


def load_replay(replay: Replay, folder: Path) -> None:
    """Into an empty one, of any capacity. Raises SettingsError if the files are damaged."""
    counts = [0] * len(replay.rings)
    if (folder / INDEX).exists():
        try:
            counts = _read(replay, folder)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise SettingsError(
                f"the replay in {folder} is damaged ({error}); remove it to go on without"
            ) from None
    for place, count in enumerate(counts):
        for _, stop, path in _pieces(folder, place):
            if stop > count:  # left by a save that was cut off
                path.unlink()


def _read(replay: Replay, folder: Path) -> list[int]:
    with np.load(folder / INDEX) as index:
        counts, replay.steps = index["counts"].tolist(), int(index["steps"])
        for place, ((name, ring), count) in enumerate(zip(replay.rings.items(), counts, strict=True)):
            if name in replay.unchanging:
                pieces = [piece for piece in _pieces(folder, place) if piece[1] <= count]
                for start, _, path in pieces:
                    if start != ring.count:  # what came before had left the ring
                        ring.begin_at(start)
                    ring.append(np.load(path))
            else:
                ring.begin_at(count - len(values := index[name]))
                ring.append(values)
            if ring.count != count:
                raise ValueError(f"the newest part of {name} is missing")
    rows = replay.rings["next"]
    if any(ring.count == rows.count and ring.oldest > rows.oldest for ring in replay.rings.values()):
        raise ValueError("some of its observations are missing")
    replay.index_priorities(np.arange(rows.oldest, rows.count))
    return counts


def _pieces(folder: Path, place: int) -> list[tuple[int, int, Path]]:
    files = ((path.stem.split("-"), path) for path in folder.glob(f"{place}-*-*.npy"))
    return sorted((int(start), int(stop), path) for (_, start, stop), path in files)


def _items_per_file(ring: Ring) -> int:
    return max(1, FILE_BYTES // ring.items[0].nbytes)
