"""Finds AxiomRL's classes and functions for a stored run whose code names their places in an earlier release.

A name is looked up in today's source, so moving it needs no entry here. Renaming it does.
"""

import builtins
import importlib
import io
import logging
import math
import pickle
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cache, reduce
from importlib.resources import files
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from axiomrl.errors import SettingsError
from axiomrl.usercode.search_path import search

log = logging.getLogger(__name__)

PACKAGES = ("axiomrl", "axiomrl_ext")
RENAMED = {
    "Choices": "Categorical",
    "Judgement": "PolicyOutput",
    "NoisyHead": "DeterministicHead",
    "NoisyPolicy": "DeterministicPolicy",
    "Transitions": "Minibatch",
}
# Tables that the released algorithms combine in their class bodies. Nothing reads them now.
RETIRED_SETS = ("OF_EPSILON", "OF_AN_ACTOR_CRITIC")
RETIRED_OF_ALGORITHMS: dict[str, Any] = {"unread": frozenset(), "requires": {}}
DEFINITION = re.compile(r"^(?:class |def |(?=\w+(?::.*)? = ))(\w+)", re.MULTILINE)


def unpickle(content: bytes) -> Any:
    """As `pickle.loads`, for a pickle of any release."""
    search(Path.cwd(), last=True)
    return _Unpickler(io.BytesIO(content)).load()


def import_following_moves(load: Callable[[], ModuleType]) -> ModuleType:
    """Calls `load`, which imports the user's code.

    A run's copy of its code cannot be edited. So if the code names something of ours that is gone, it is
    loaded once more, with each name taken from where it is now.
    """
    try:
        return load()
    except ImportError as error:
        if not _is_ours(error.name or ""):
            raise
    except AttributeError as error:
        if error.name not in RETIRED_OF_ALGORITHMS:
            raise
    plain = builtins.__import__

    def following(
        module: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = scope.get("__name__", "") if scope else ""
        if level or not fromlist or "*" in fromlist or not _is_ours(module) or _is_ours(importer):
            return plain(module, scope, local, fromlist, level)
        return SimpleNamespace(**{name: _imported(module, name) for name in fromlist})

    builtins.__import__ = following  # type: ignore[assignment]
    try:
        return load()
    except ImportError as error:
        raise SettingsError(f"{error}. CHANGELOG.md says how to upgrade such code") from None
    finally:
        builtins.__import__ = plain


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if _is_ours(module):
            outer, *inner = name.split(".")
            return reduce(getattr, inner, _find(module, outer))
        is_import = module.startswith("cloudpickle") and name == "subimport"  # how it stores a module
        return _find_module if is_import else super().find_class(module, name)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in PACKAGES


def _imported(module: str, name: str) -> Any:
    """What `from module import name` gave in a release."""
    found = frozenset() if name in RETIRED_SETS else _find(module, name, warns=True)
    is_algorithm = isinstance(found, type) and hasattr(found, "learns_from")
    return _extended(found, RETIRED_OF_ALGORITHMS) if is_algorithm else found


def _find(module: str, name: str, warns: bool = False) -> Any:
    """What `module` had under that name. Of several modules that have it now, the most alike is taken."""
    with suppress(ImportError, AttributeError):
        return _as_released(getattr(__import__(module, globals(), fromlist=[name]), name))
    new_name = RENAMED.get(name, name)
    if not (homes := _definitions().get(new_name)):
        raise ImportError(f"AxiomRL no longer has {module}.{name}")
    home = max(homes, key=lambda home: SequenceMatcher(None, home, module).ratio())
    if warns:
        log.warning("%s.%s has moved. Import %s from %s.", module, name, new_name, home)
    return _as_released(getattr(importlib.import_module(home), new_name))


def _find_module(module: str) -> ModuleType:
    """A module of ours is a stand-in, whose attributes are found wherever they are now."""
    if not _is_ours(module) or module in PACKAGES:
        return importlib.import_module(module)

    with suppress(ImportError):  # so that its package has it as an attribute
        importlib.import_module(module)

    def attribute(name: str) -> Any:
        try:
            return _find(module, name)
        except ImportError as error:
            raise AttributeError(error) from None

    stand_in = ModuleType(module)
    vars(stand_in)["__getattr__"] = attribute
    return stand_in


def _as_released(found: Any) -> Any:
    """A few classes get back what stored code calls or overrides, as copies of pqn.py and fasttd3.py do."""

    def init_unit(self: Any, legacy: bool = False) -> None:
        found.__init__(self)
        if legacy:  # it never moves from the env's own unit
            self.count.fill_(math.inf)

    def bound_nothing(*_: Any) -> None:
        """Rewards no longer limit the scale of returns."""

    def through_judge(self: Any, *arguments: Any) -> Any:
        return self.judge(*arguments)

    members: dict[str, Any] = {
        "ActionHead": {"judge": getattr(found, "evaluate_actions", None), "evaluate_actions": through_judge},
        "RewardUnit": {"__init__": init_unit},
        "ReturnNormalizer": {"bound": bound_nothing},
    }
    name = found.__name__ if isinstance(found, type) else ""
    return _extended(found, members[name]) if name in members else found


def _extended(base: Any, members: dict[str, Any]) -> type:
    return type(base.__name__, (base,), members | {"__module__": base.__module__})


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
