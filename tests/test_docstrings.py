"""Everything public has a docstring, or overrides something that has one."""

import ast

from tests.running import ROOT


def test_every_module_and_public_name_has_a_docstring():
    trees = {file: ast.parse(file.read_text()) for file in ROOT.glob("axiomrl*/**/*.py")}
    classes = [node for tree in trees.values() for node in tree.body if isinstance(node, ast.ClassDef)]

    def is_inherited(owner, name):
        bases = {ast.unparse(base).split("[")[0] for base in owner.bases}
        ours = [each for each in classes if each.name in bases]
        declared = (getattr(node, "name", "") == name for each in ours for node in each.body)
        return (
            any(declared)
            or any(is_inherited(each, name) for each in ours)
            or bool(bases - {each.name for each in ours} - PLAIN)
        )

    missing = [str(file) for file, tree in trees.items() if not ast.get_docstring(tree)]
    for file, tree in trees.items():
        for node in public(tree):
            methods = (
                [each for each in public(node) if not is_inherited(node, each.name)]
                if node in classes
                else []
            )
            missing += [f"{file}: {each.name}" for each in (node, *methods) if not ast.get_docstring(each)]
    assert not missing


PLAIN = {"ABC", "Protocol", "NamedTuple", "Generic"}  # other foreign bases document their own methods


def public(parent):
    named = (node for node in parent.body if isinstance(node, ast.ClassDef | ast.FunctionDef))
    return [
        node
        for node in named
        if node.name[0] != "_" and "setter" not in str(list(map(ast.unparse, node.decorator_list)))
    ]
