"""What a user's program may rely on, one fact a line. `python -m tests.surface` records additions."""

import dataclasses
import inspect
import tomllib
from importlib.metadata import entry_points
from pathlib import Path
from typing import Literal, get_args, get_origin

import axiomrl
import axiomrl.algorithms
from axiomrl.algorithms.parts.from_replay import Minibatch
from axiomrl.algorithms.parts.returns import Targets
from axiomrl.cli.bench import Options
from axiomrl.cli.commands import COMMANDS
from axiomrl.config.files import preset_names
from axiomrl.config.settings import Config, flag, own_fields
from axiomrl.config.types import BUILT_IN_ALGORITHMS, BUILT_IN_CORES
from axiomrl.envs.making.families import ENTRY_POINT_GROUP
from axiomrl.models.policy import ActorCriticPolicy, Decision, PolicyOutput

RECORD = Path(__file__).with_suffix(".txt")
MADE_BY_US = ("Agent", "LiveRun", "Run")  # so their constructors are ours to change
# What docs/python.md offers to a subclass.
OF_ALGORITHMS = {
    "ActorCritic": (
        "targets",
        "objective",
        "update",
        "update_on_device",
        "extra_fields",
        "own",
        "optimizer_of",
        "descend",
    ),
    "OffPolicy": (
        "learn",
        "optimizer_of",
        "target_of",
        "move_targets",
        "descend",
        "own",
        "exploration",
        "extra_fields",
        "fit_critics",
        "steps_per_cycle",
        "update",
    ),
    "Offline": ("learn", "optimizer_of", "target_of", "move_targets", "descend", "own"),
}
OF_POLICIES = ("act", "forward", "value", "normalized_value", "log_prob", "observe", "prepare")


def recorded():
    return set(RECORD.read_text().splitlines())


def current():
    return {*_settings(), *_commands(), *_exports(), *_algorithms(), *_packaging()}


def _settings():
    for name, field in Config.model_fields.items():
        yield from _flag("axiomrl-run", name, field.annotation)
    yield from (f"axiomrl-run --algo {name}" for name in BUILT_IN_ALGORITHMS)
    yield from (f"axiomrl-run --rnn {name}" for name in BUILT_IN_CORES)
    for algo in BUILT_IN_ALGORITHMS:
        yield from (f"axiomrl-run --algo {algo} {flag(name)}" for name in own_fields(algo))
    yield from (f"axiomrl-run --config {name}" for name in preset_names())


def _commands():
    for command, function in COMMANDS.items():
        parameters = inspect.signature(Options if command == "bench" else function).parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        yield f"axiomrl {command} requires [{', '.join(required)}]"
        for each in parameters:
            if each.kind is not each.POSITIONAL_ONLY:
                yield from _flag(f"axiomrl {command}", each.name, each.annotation)


def _flag(program, name, annotation):
    yield f"{program} {flag(name)}"
    if get_origin(annotation) is Literal:
        yield from (f"{program} {flag(name)} {choice}" for choice in get_args(annotation))


def _exports():
    for name in axiomrl.__all__:
        found, path = getattr(axiomrl, name), f"axiomrl.{name}"
        yield path
        if name not in MADE_BY_US and not name.endswith("Error"):
            yield from _call(path, found.__init__ if inspect.isclass(found) else found)
        if dataclasses.is_dataclass(found):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(found))
        elif inspect.isclass(found) and found is not Config:
            yield from _members(path, found, [each for each in vars(found) if not each.startswith("_")])


def _algorithms():
    for name in axiomrl.algorithms.__all__:
        yield (path := f"axiomrl.algorithms.{name}")
        yield from _members(path, getattr(axiomrl.algorithms, name), OF_ALGORITHMS.get(name, ()))
    yield from _members("ActorCriticPolicy", ActorCriticPolicy, OF_POLICIES)
    yield from _call("Setting", axiomrl.algorithms.Setting.__init__)
    yield from _call("ActorCriticPolicy", ActorCriticPolicy.__init__)
    for row in (Decision, PolicyOutput, Minibatch, Targets):
        yield f"a named tuple of [{', '.join(row._fields)}]"


def _members(path, owner, names):
    for name in names:
        yield f"{path}.{name}"
        if inspect.isfunction(member := getattr(owner, name)):
            yield from _call(f"{path}.{name}", member)


def _call(path, function):
    """Each argument with its place, so that one can be added only at the end, and only with a default."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{path} requires [{', '.join(each.name for each in named if each.default is each.empty)}]"
    yield from (f"{path} argument {place}: {each.name}" for place, each in enumerate(named))
    yield from (f"{path} takes **{each.name}" for each in parameters if each.name == "settings")


def _packaging():
    project = tomllib.loads((RECORD.parents[1] / "pyproject.toml").read_text())["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name != "dev")
    yield from (f"script {name}" for name in project["scripts"])
    yield from (f"entry point group {each.group}" for each in entry_points(group=ENTRY_POINT_GROUP))


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | current())))
