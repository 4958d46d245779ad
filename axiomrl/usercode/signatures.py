"""Tells what this user stored from what somebody else did, by an HMAC, as Jupyter does for notebooks.

The key lies outside every run, so a run keeps its signatures when it moves, and nobody else can make them.
"""

import hmac
import logging
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NoReturn, Protocol

from axiomrl.errors import SettingsError

log = logging.getLogger(__name__)

KEY_FILE = "signing-key"


class Consent(Protocol):
    """What a command says of the code that it does not name. A Config is one. `no_code` wins."""

    @property
    def no_code(self) -> bool: ...

    @property
    def trust_code(self) -> bool: ...


class UntrustedCodeError(SettingsError):
    """Going on would run code that this user has neither named nor made."""


def is_trusting(consent: Consent) -> bool:
    return consent.trust_code and not consent.no_code


def refuse(whose: object, code: Iterable[str], consent: Consent) -> NoReturn:
    named = ", ".join(code)
    if consent.no_code:
        raise UntrustedCodeError(f"--no-code refuses what {whose} names: {named}")
    raise UntrustedCodeError(
        f"{whose} would run code that you did not name here or store on this machine: {named}. "
        "If you trust its author, give --trust-code, or trust_code=True."
    )


def signature(content: bytes) -> str:
    """Makes the key if there is none. Empty if it cannot be made."""
    with suppress(OSError):
        return _signed_with(data_folder() / KEY_FILE, content)
    try:
        keep_private(KEY_FILE, secrets.token_hex(32).encode())
        return _signed_with(data_folder() / KEY_FILE, content)
    except OSError as error:
        _warn_of_no_key(data_folder(), error.strerror)
        return ""


def is_signed(content: bytes, signatures: Iterable[str]) -> bool:
    """Whether one of those is this user's signature of the content."""
    with suppress(OSError):
        return _signed_with(data_folder() / KEY_FILE, content) in signatures
    return False


def data_folder() -> Path:
    """Where AxiomRL keeps what belongs to this user, and to no run."""
    given = os.environ.get("XDG_DATA_HOME", "")
    # A relative folder could be a run's own.
    return Path("/", given if given.startswith("/") else os.path.expanduser("~/.local/share"), "axiomrl")  # noqa: PTH111


def keep_private(name: str, content: bytes) -> None:
    """Makes a file in that folder, which this user alone can read. Of several writers, the first wins."""
    file = data_folder() / name
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=file.parent, buffering=0) as draft, suppress(FileExistsError):
        draft.write(content)
        os.fsync(draft.fileno())
        os.link(draft.name, file)


def _signed_with(key_file: Path, content: bytes) -> str:
    if not (key := key_file.read_bytes()):
        raise OSError(0, f"{KEY_FILE} is empty")
    return hmac.digest(key, content, "sha256").hex()


@cache
def _warn_of_no_key(folder: Path, reason: str) -> None:
    log.warning("Cannot keep a key in %s (%s), so opening this run will need --trust-code.", folder, reason)
