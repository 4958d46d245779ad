"""Which of the user's loaded files import which."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from axiomrl.usercode.loading import Place, is_users

MAIN_GUARD = ast.dump(ast.parse('__name__ == "__main__"', mode="eval").body)


def in_this_process() -> dict[str, Place]:
    """The user's modules in `sys.modules`, but for the script."""
    modules = sys.modules.copy()
    tops = {name: _file_of(module) for name, module in modules.items() if "." not in name}
    others = {name for name, file in tops.items() if file and not is_users(name, file)}
    files = {
        name: _file_of(module)
        for name, module in modules.items()
        if name.partition(".")[0] not in others and module is not modules.get("__main__")
    }
    return {name: Place.of(name, str(file)) for name, file in files.items() if is_users(name, file)}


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
        """These, and all that they import, directly or not."""
        waiting, found = list(starts), set()
        while waiting:
            if (place := waiting.pop()) not in found:
                found.add(place)
                waiting += self._by_importer.get(place.file, ())
                for module in (place.module, *imports_in(place.name, self._read(place))):
                    waiting += self.named(module, place.folder)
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
