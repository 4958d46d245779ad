"""A run's fingerprint: a mark for each file, object, teacher and dataset that its settings stand for.

Two runs with the same settings are of one task unless a part that both have differs. One may lack a part that
the other has, since an env may import a file only as some episode needs it.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from axiomrl.storage.folder import RunFolder
from axiomrl.storage.migrations import current_provenance


class Part(NamedTuple):
    """A file by its path in its folder, or a function, a value or a content by its name."""

    setting: str
    name: str


class Marked(NamedTuple):
    """A part's mark, and for a file where it was."""

    mark: str
    file: str = ""


Fingerprint = dict[Part, Marked]


def read_fingerprint(folder: RunFolder) -> Fingerprint:
    """That of the run's latest start. It runs no code, and is empty for a run that has no record."""
    lines = folder.provenance.read_bytes().splitlines() if folder.provenance.is_file() else []
    for line in reversed(lines):
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # a torn line
            record = current_provenance(json.loads(line), folder.kept_code)
            found = {
                Part(*key.split(" ", 1)): Marked(mark)
                for key, mark in record["fingerprints"].items()
                if " " in key
            }
            for kept in record["code"]:
                for name, mark in kept["marks"].items():
                    part = Part(kept["setting"], name)
                    while part in found:  # two folders have a file of that name
                        part = part._replace(name=f"{part.name}'")
                    found[part] = Marked(mark, kept["folder"] and f"{kept['folder']}/{name}")
            return found
    return {}


def disputed(fingerprints: Iterable[Fingerprint]) -> list[Part]:
    """The parts of which those runs have more than one version."""
    marks = defaultdict(set)
    for fingerprint in fingerprints:
        for part, marked in fingerprint.items():
            marks[part].add(marked.mark)
    return sorted(part for part in marks if len(marks[part]) > 1)
