"""Keeps compiled packages from run to run. A cache that is damaged, full or read-only only costs time."""

import io
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

MOST_PACKAGES = 100  # the oldest go


def package_path(digest: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "axiomrl")
    return Path(os.environ.get("AXIOMRL_CACHE") or usual, "compiled-updates", f"{digest}.pt2").expanduser()


def read_package(path: Path) -> bytes | None:
    """The package, if it is whole. torch would run damaged machine code, so the checksums are tested here."""
    with suppress(Exception):  # zipfile raises many kinds
        content = path.read_bytes()
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is None:
            return content
    drop_package(path)
    return None


def keep_package(path: Path, content: bytes) -> None:
    """Stores it whole or not at all."""
    draft = path.with_suffix(f".{uuid4().hex}.pt2")  # if a kill leaves it, it goes as an old package does
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
        for old in sorted(path.parent.glob("*.pt2"), key=os.path.getmtime)[:-MOST_PACKAGES]:
            drop_package(old)
    drop_package(draft)


def drop_package(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
