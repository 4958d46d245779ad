"""Finds AxiomRL's classes and functions for a pickle that names the place where an earlier release had them.

A name is looked up in today's source, so moving it needs no entry here. Only a new name does.
"""

import importlib
import io
import pickle
import re
from collections import defaultdict
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache, partial, reduce
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGES = ("axiomrl", "axiomrl_ext")
RENAMED = {
    "Choices": "Categorical",
    "Judgement": "PolicyOutput",
    "NoisyHead": "DeterministicHead",
    "NoisyPolicy": "DeterministicPolicy",
    "Transitions": "Minibatch",
}
DEFINITION = re.compile(r"^(?:class |def |(?=\w+(?::.*)? = ))(\w+)", re.MULTILINE)


def unpickle(content: bytes) -> Any:
    """As `pickle.loads`, for a pickle of any release."""
    return _Unpickler(io.BytesIO(content)).load()


def new_place(module: str, name: str) -> tuple[str, str] | None:
    """Today's module and name for what `module` had. Of several modules, it is the one named most alike."""
    name = RENAMED.get(name, name)
    homes = _definitions().get(name)
    return (max(homes, key=lambda home: SequenceMatcher(None, home, module).ratio()), name) if homes else None


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in PACKAGES:
            outer, *inner = name.split(".")
            return reduce(getattr, inner, _find(module, outer))
        is_import = module.startswith("cloudpickle") and name == "subimport"  # how it stores a module
        return _find_module if is_import else super().find_class(module, name)


def _find(module: str, name: str) -> Any:
    with suppress(ModuleNotFoundError, AttributeError):
        return getattr(importlib.import_module(module), name)
    if place := new_place(module, name):
        return getattr(importlib.import_module(place[0]), place[1])
    raise AttributeError(f"AxiomRL no longer has {module}.{name}")


def _find_module(module: str) -> ModuleType:
    """One of ours is a stand-in, whose attributes are found wherever they are now."""
    if module.partition(".")[0] not in PACKAGES or module in PACKAGES:
        return importlib.import_module(module)
    stand_in = ModuleType(module)
    vars(stand_in)["__getattr__"] = partial(_find, module)
    return stand_in


@cache
def _definitions() -> dict[str, list[str]]:
    """The modules that define each top-level name. It reads the source, since importing all would be slow."""
    homes = defaultdict(list)
    for root in (Path(str(files(package))) for package in PACKAGES):
        for file in sorted(root.rglob("*.py")):
            module = ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
            for name in DEFINITION.findall(file.read_text(encoding="utf-8")):
                homes[name].append(module)
    return homes
