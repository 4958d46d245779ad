"""Keeps modules apart from others of the same names.

Two things need that: a run's copy of a network's code beside today's files, and two folders that each have,
say, a utils.py. Everything else is imported as usual.
"""

import builtins
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from axiomrl.usercode.loading import GoneFiles, Place, Sources, compiled, find_among, is_users, watch_imports

of_folders: dict[str, "Namespace"] = {}  # of each folder that has a module whose name another one took first
entered: list["Namespace"] = []


class Namespace:
    """Has its own modules for the top-level names in `folders`, each from that folder or from `copies`.

    They are in `sys.modules` only while it is entered. An import statement in one of them enters it.
    """

    def __init__(self, folders: dict[str, str], copies: Sources) -> None:
        self.folders = folders
        self.copies = copies
        self._modules: dict[str, ModuleType] = {}
        self._answers: dict[tuple[Any, ...], ModuleType] = {}  # so that an import in a step stays cheap
        _install_finder()

    @contextmanager
    def entering(self) -> Iterator[None]:
        """Imports inside the block give its modules."""
        if self in entered:
            yield
            return
        hidden = self._take_out()
        sys.modules.update(self._modules)
        entered.append(self)
        try:
            yield
        finally:
            entered.remove(self)
            self._modules = self._take_out()
            sys.modules.update(hidden)

    def claim(self, spec: ModuleSpec) -> ModuleSpec:
        """Has that module's imports go through this namespace."""
        if spec.origin and is_users(spec.name, spec.origin):
            spec.loader = _Loader(spec.name, spec.origin, self)
        return spec

    def import_(
        self, name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Its modules' `__import__`."""
        package = scope["__package__"] if level else name
        if package.partition(".")[0] not in self.folders:
            return builtins.__import__(name, scope, local, fromlist, level)
        if (asked := (package, name, level, *(fromlist or ()))) not in self._answers:
            with self.entering():
                self._answers[asked] = builtins.__import__(name, scope, local, fromlist, level)
        return self._answers[asked]

    def _take_out(self) -> dict[str, ModuleType]:
        own = [name for name in list(sys.modules) if name.partition(".")[0] in self.folders]
        return {name: sys.modules.pop(name) for name in own}


class _Loader(SourceFileLoader):
    def __init__(self, module: str, file: str, namespace: Namespace) -> None:
        super().__init__(module, file)
        self._namespace = namespace

    def get_code(self, module: str) -> CodeType | None:
        for place, source in self._namespace.copies.items():
            if place.file == self.path:
                return compiled(self, source)
        return super().get_code(module)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._namespace.import_}
        exec(self.get_code(module.__name__) or "", vars(module))


class _Finder:
    @staticmethod
    def find_spec(module: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        top = module.partition(".")[0]
        for namespace in reversed(entered):
            if top in namespace.folders:
                folders = [*path] if path else [namespace.folders[top]]
                copies = (find_among(namespace.copies, module, folder) for folder in folders)
                spec = next(filter(None, copies), None) or _find(module, folders)
                return spec and namespace.claim(spec)
        spec = _find(module, path) if of_folders else None
        owner = spec and spec.origin and of_folders.get(Place.of(module, spec.origin).folder)
        return owner.claim(spec) if spec and owner else None


def _find(module: str, path: Sequence[str] | None) -> ModuleSpec | None:
    return GoneFiles.find_spec(module, path) or PathFinder.find_spec(module, path)


@cache
def _install_finder() -> None:
    watch_imports()
    sys.meta_path.insert(sys.meta_path.index(GoneFiles), _Finder)
