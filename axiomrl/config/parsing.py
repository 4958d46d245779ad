"""YAML and JSON as settings are written in them."""

import json
import re
from typing import Any

import yaml

MOST_NODES = 500_000  # once aliases are written out
_FLOAT_TAG, _INT_TAG = "tag:yaml.org,2002:float", "tag:yaml.org,2002:int"
# YAML 1.1 reads 1e-4 as text, which would reach an env's constructor as such.
_EXPONENT_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_LEADING_ZERO = re.compile(r"[-+]?0\d+$")


class WrittenFloat(float):
    """Keeps its text, since 500.000 is no way to write the count 500."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        if _size(node, {}) > MOST_NODES:
            raise ValueError(f"its aliases expand to more than {MOST_NODES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, value in node.value if node.flow_style else ():
            if ":" in str(key.value) and value.value == "":
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} needs a space after its colon", problem_mark=key.start_mark
                )
        refuse_repeats([(str(key.value), value) for key, value in node.value])
        return super().construct_mapping(node, deep)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        for item in node.value[1:] if node.flow_style else ():
            if item.tag == _INT_TAG and _LEADING_ZERO.match(item.value):
                problem = f"a comma starts a new value, here {item.value}; write thousands as 1024 or 1_024"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=item.start_mark)
        return super().construct_sequence(node, deep)

    def decimal(self, node: yaml.ScalarNode) -> int:
        """YAML 1.1 reads 010 as 8."""
        return int(node.value) if _LEADING_ZERO.match(node.value) else self.construct_yaml_int(node)

    def written(self, node: yaml.ScalarNode) -> float:
        """A float, with its text where that is plain."""
        return (
            WrittenFloat(node.value)
            if re.fullmatch(r"\d+\.\d+", node.value)
            else self.construct_yaml_float(node)
        )


class _Dumper(yaml.SafeDumper):
    """Quotes the text that _Loader would take for a number."""


_Loader.add_constructor(_INT_TAG, _Loader.decimal)
_Loader.add_constructor(_FLOAT_TAG, _Loader.written)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_FLOAT_TAG, _EXPONENT_FLOAT, list("-+0123456789."))
    _side.add_implicit_resolver(_INT_TAG, _LEADING_ZERO, list("-+0"))
_Dumper.add_representer(WrittenFloat, _Dumper.represent_float)


def from_yaml(content: bytes) -> Any:
    """Raises ValueError, RecursionError or YAMLError."""
    return yaml.load(content, _Loader)


def from_json(content: bytes | str) -> Any:
    """Raises ValueError or RecursionError."""
    return json.loads(content, object_pairs_hook=refuse_repeats, parse_float=WrittenFloat)


def as_yaml(settings: dict[str, Any]) -> str:
    """What `from_yaml` reads as the same."""
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The pairs as a dict. Raises ValueError if a key repeats."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    if id(node) not in known:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        children = (
            node.value if isinstance(node, yaml.SequenceNode) else [each for pair in pairs for each in pair]
        )
        known[id(node)] = 1 + sum(_size(each, known) for each in children)
    return known[id(node)]
