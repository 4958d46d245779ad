"""YAML 1.2 and JSON, as settings are written in them."""

import inspect
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SafeConstructor, SafeRepresenter, ScalarNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

MOST_NODES = 500_000  # once aliases are written out
TAG = "tag:yaml.org,2002:"
SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}  # booleans in YAML 1.1, and text in 1.2
OUR_TYPES = {
    "float": re.compile(r"[-+]?\.\d+[eE]\d+"),
    "str": re.compile(r"[-+]?0(o|\d*_).*"),  # names such as 08_15
}


class WrittenFloat(float):
    """Keeps its text, since 500.000 is no way to write the count 500."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number


class _Resolver(VersionedResolver):
    def resolve(self, kind: type[Node], value: Any, implicit: Any) -> Tag:
        for name, pattern in OUR_TYPES.items():
            if kind is ScalarNode and implicit[0] and pattern.fullmatch(value):
                return Tag(suffix=TAG + name)
        return super().resolve(kind, value, implicit)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        if _checked_size(node, {}) > MOST_NODES:
            raise ValueError(f"its aliases expand to more than {MOST_NODES:,} values")
        for name in _names_in(node):
            name.tag = TAG + "str"
        return super().construct_document(node)

    def construct_float(self, node: ScalarNode) -> float:
        is_plain = re.fullmatch(r"\d+\.\d+", node.value)
        return WrittenFloat(node.value) if is_plain else self.construct_yaml_float(node)


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        """Quotes the words that a reader of YAML 1.1 takes for booleans."""
        return self.represent_scalar(TAG + "str", text, "'" if text.lower() in SWITCH_WORDS else None)

    def represent_number(self, number: float) -> ScalarNode:
        """Writes 1.0e-05, since a reader of YAML 1.1 takes 1e-05 for text."""
        text = self.represent_float(float(number)).value
        return self.represent_scalar(TAG + "float", text if "." in text else text.replace("e", ".0e"))


_Constructor.add_constructor(TAG + "float", _Constructor.construct_float)
_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_number)
_Representer.add_representer(WrittenFloat, _Representer.represent_number)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    yaml.Constructor = _Constructor
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def from_yaml(content: bytes) -> Any:
    """Raises ValueError, RecursionError or YAMLError."""
    return _yaml().load(content)


def from_json(content: bytes | str) -> Any:
    """Raises ValueError or RecursionError."""
    return json.loads(content, object_pairs_hook=refuse_repeats, parse_float=WrittenFloat)


def as_yaml(settings: dict[str, Any]) -> str:
    """Returns text that `from_yaml` reads as these settings, in their order."""
    _yaml().dump(settings, text := io.StringIO())
    return text.getvalue()


def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the pairs as a dict. Raises ValueError if a key repeats."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


def as_switch(value: Any) -> Any:
    """The boolean that yes, no, on or off stands for. Any other value stays as it is."""
    return SWITCH_WORDS.get(value.lower(), value) if isinstance(value, str) else value


def with_switches(make: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Turns yes, no, on and off into booleans for the parameters that `make` declares as such."""
    with suppress(ValueError, TypeError):  # it has no signature
        declared = inspect.signature(make).parameters.values()
        flags = {
            own.name for own in declared if type(own.default) is bool or own.annotation in (bool, "bool")
        }
        return {name: as_switch(value) if name in flags else value for name, value in kwargs.items()}
    return kwargs


def _names_in(root: Node) -> Iterator[Node]:
    """A file's labels, and the names of a sweep's variants. They stay as typed, also if that is 1.10."""
    variants = _entries(_child(root, "variants"))
    yield from (name for name, _ in variants if isinstance(name, ScalarNode) and name.tag != TAG + "merge")
    for settings in (root, _child(root, "settings"), *(own for _, own in variants)):
        if isinstance(label := _child(settings, "label"), ScalarNode) and label.tag != TAG + "null":
            yield label


def _entries(node: Node | None) -> list[tuple[Node, Node]]:
    return node.value if isinstance(node, MappingNode) else []


def _child(node: Node | None, name: str) -> Node | None:
    return next((value for key, value in _entries(node) if str(key.value).lower() == name), None)


def _checked_size(node: Node, sizes: dict[Node, int]) -> int:
    """Counts the values under a node, and refuses the slips that YAML would misread."""
    if isinstance(node, ScalarNode):
        return 1
    if node not in sizes:
        children = _checked_entries(node) if isinstance(node, MappingNode) else _checked_items(node)
        sizes[node] = 1 + sum(_checked_size(child, sizes) for child in children)
    return sizes[node]


def _checked_entries(mapping: MappingNode) -> list[Node]:
    for key, value in mapping.value:
        if mapping.flow_style and ":" in str(key.value) and value.value == "":
            problem = f"{key.value} needs a space after its colon"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
    refuse_repeats([(str(key.value), value) for key, value in mapping.value])
    return [node for entry in mapping.value for node in entry]


def _checked_items(sequence: Any) -> list[Node]:
    for item in sequence.value[1:] if sequence.flow_style else ():
        if item.tag == TAG + "int" and re.fullmatch(r"[-+]?0\d+", item.value):
            problem = f"a comma starts a new value, here {item.value}; write thousands as 1024 or 1_024"
            raise MarkedYAMLError(problem=problem, problem_mark=item.start_mark)
    return sequence.value
