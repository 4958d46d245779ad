"""Which of the user's loaded files import which."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import chain

from axiomrl.usercode.loading import Place, is_users

MAIN_GUARD = ast.dump(ast.parse('__name__ == "__main__"', mode="eval").body)


def in_this_process() -> dict[str, Place]:
    """The user's modules in `sys.modules`, but for the script."""
    modules = sys.modules.copy()
    names = tuple(modules)
    tops = {name: _file_of(modules[name]) for name in _top_level(names)}
    others = frozenset(name for name, file in tops.items() if file and not is_users(name, file))
    script = modules.get("__main__")
    files = {name: _file_of(modules[name]) for name in _outside(names, others) if modules[name] is not script}
    return {name: Place.of(name, str(file)) for name, file in files.items() if is_users(name, file)}


# Torch alone loads over a thousand modules, and their names seldom change between two calls.
@lru_cache(1)
def _top_level(modules: tuple[str, ...]) -> list[str]:
    return [name for name in modules if "." not in name]


@lru_cache(1)
def _outside(modules: tuple[str, ...], packages: frozenset[str]) -> list[str]:
    return [name for name in modules if name.partition(".")[0] not in packages]


def _file_of(module: object) -> object:
    """Not by getattr, which wakes a lazy module."""
    try:
        return object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None


class ImportGraph:
    """Has an edge for each import that was seen, and for each import statement that names a loaded module.

    The statements are needed since Python loads a module for its first importer alone.
    """

    def __init__(self, importers: Mapping[Place, Iterable[str]], read: Callable[[Place], bytes]) -> None:
        self._read = read
        self._by_module: dict[str, list[Place]] = defaultdict(list)
        self._by_importer: dict[str, list[Place]] = defaultdict(list)
        for place, files in importers.items():
            self._by_module[place.module].append(place)
            for file in files:
                self._by_importer[file].append(place)

    def named(self, module: str, folder: str = "") -> Iterator[Place]:
        """That module and the packages above it. Of several with one name, the one in `folder` is meant."""
        while module:
            places = self._by_module.get(module, [])
            yield from [place for place in places if place.folder == folder] or places
            module = module.rpartition(".")[0]

    def reach(self, starts: Iterable[Place]) -> set[Place]:
        """These files, and all that they import, directly or not."""
        return _reachable(starts, self._imported_by)

    def dependents(self, targets: Iterable[Place]) -> set[Place]:
        """These files, and all that import them, directly or not."""
        importers: dict[Place, list[Place]] = defaultdict(list)
        for place in chain(*self._by_module.values()):
            for imported in self._imported_by(place):
                importers[imported].append(place)
        return _reachable(targets, importers.__getitem__)

    def _imported_by(self, place: Place) -> Iterator[Place]:
        yield from self._by_importer.get(place.file, ())
        for module in (place.module, *imports_in(place.name, self._read(place))):
            yield from self.named(module, place.folder)


def _reachable(starts: Iterable[Place], neighbours: Callable[[Place], Iterable[Place]]) -> set[Place]:
    waiting, found = list(starts), set()
    while waiting:
        if (place := waiting.pop()) not in found:
            found.add(place)
            waiting += neighbours(place)
    return found


@cache
def imports_in(name: str, content: bytes) -> frozenset[str]:
    """The modules that the import statements of the file at that relative path may mean."""
    try:
        waiting: list[ast.AST] = [ast.parse(content)]
    except (SyntaxError, ValueError):  # which its import explains better
        return frozenset()
    found: set[str] = set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = name.split("/")[: -node.level] if node.level else []
            found.update(".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.If) and ast.dump(node.test) == MAIN_GUARD:
            waiting += node.orelse
        elif not isinstance(node, ast.expr):
            waiting += ast.iter_child_nodes(node)
    return frozenset(found)
