"""However a callback holds its stage, a resume or a rebuild leaves it as if nothing had happened."""

import pickle
import threading
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from enum import Enum
from types import SimpleNamespace

import numpy as np
import pytest

from axiomrl.errors import SettingsError
from axiomrl.experiment.callback_attributes import CallbackAttributes

Phase = Enum("Phase", "CRAWL WALK JOG RUN SPRINT FLY")
SIZES = [{"size": size} for size in range(9)]


@dataclass
class Easy:
    level: int = 0
    token: str = field(default="a secret", repr=False)


@dataclass(frozen=True, slots=True)
class Hard:
    level: int
    after: object = None


class Ruled:
    """It equals only itself, and holds a function."""

    def __init__(self, level):
        self.rule, self.wins = lambda: level, 0


def pop_stage(own):
    own.stages.pop(0).wins += 1


def next_stage(own):
    own.stage.wins += 1
    own.stage = own.stages[own.stages.index(own.stage) + 1]


def setting(**attributes):
    return lambda own: vars(own).update({name: value(own) for name, value in attributes.items()})


def with_stages():
    return {"stages": (stages := [Ruled(level) for level in range(6)]), "stage": stages[0]}


# Each has the attributes that the constructor gives, one promotion, and what can be seen of the stage.
WAYS = {
    "an object of another class": (
        lambda: {"stage": Easy()},
        setting(stage=lambda own: Hard(own.stage.level + 1, own.stage)),
        lambda own: repr(own.stage),
    ),
    "a changed copy": (
        lambda: {"stage": Easy()},
        setting(stage=lambda own: replace(own.stage, level=own.stage.level + 1)),
        lambda own: (own.stage.level, own.stage.token),
    ),
    "a changed copy in a dict": (
        lambda: {"by_env": {"maze": Easy(), "lock": threading.Lock()}},
        lambda own: own.by_env.update(maze=replace(own.by_env["maze"], level=own.by_env["maze"].level + 1)),
        lambda own: (own.by_env["maze"].level, own.by_env["maze"].token, own.by_env["lock"].locked()),
    ),
    "an object in place of None": (
        lambda: {"stage": None},
        setting(stage=lambda own: SimpleNamespace(level=own.stage.level + 1 if own.stage else 1)),
        lambda own: repr(own.stage),
    ),
    "an enum in place of None": (
        lambda: {"phase": None},
        setting(phase=lambda own: Phase(own.phase.value + 1 if own.phase else 1)),
        lambda own: own.phase,
    ),
    "counts by an enum": (
        lambda: {"counts": Counter()},
        lambda own: own.counts.update([*Phase][: len(own.counts) + 1]),
        lambda own: dict(own.counts),
    ),
    "a history of objects": (
        lambda: {"history": deque(maxlen=3)},
        lambda own: own.history.append(Hard(own.history[-1].level + 1 if own.history else 1)),
        lambda own: repr(own.history),
    ),
    "a list that is used up": (
        with_stages,
        pop_stage,
        lambda own: ([stage.rule() for stage in own.stages], own.stage.wins),
    ),
    "the next in a list": (
        with_stages,
        next_stage,
        lambda own: (own.stage.rule(), [stage.wins for stage in own.stages]),
    ),
    "the next in a global list": (
        lambda: {"stage": SIZES[0]},
        setting(stage=lambda own: SIZES[own.stage["size"] + 1]),
        lambda own: (own.stage["size"], [stage["size"] for stage in SIZES]),
    ),
    "an array": (
        lambda: {"wins": np.zeros(2)},
        lambda own: own.wins.__iadd__([1, 2]),
        lambda own: own.wins.tolist(),
    ),
}


def started(attributes, stored=None):
    own = SimpleNamespace(**attributes)
    followed = CallbackAttributes("Curriculum 1", own, pickle.loads(stored) if stored else {})
    followed.note_start()
    followed.steers = True
    return own, followed


def undisturbed(way):
    """What is seen after no promotion, after one, and so on."""
    given, promote, seen = WAYS[way]
    own = SimpleNamespace(**given())
    views = []
    for _ in range(4):
        views.append(seen(own))
        promote(own)
    return views


@pytest.mark.parametrize("way", WAYS)
def test_each_resume_goes_on_from_the_stage_that_was_saved(way):
    given, promote, seen = WAYS[way]
    stored = None
    for expected in undisturbed(way):
        own, followed = started(given(), stored)
        assert seen(own) == expected
        promote(own)
        stored = pickle.dumps(followed.changed())
        assert b"a secret" not in stored


@pytest.mark.parametrize("saved_at", [0, 1])
@pytest.mark.parametrize("way", WAYS)
def test_a_rebuild_goes_back_to_the_stage_that_was_saved(way, saved_at):
    given, promote, seen = WAYS[way]
    expected = undisturbed(way)
    own, followed = started(given())
    for _ in range(saved_at):
        promote(own)
    saved = followed.changed()
    for _ in range(2):
        promote(own)
        promote(own)
        assert seen(own) == expected[saved_at + 2]
        followed.go_back_to(saved)
        assert seen(own) == expected[saved_at]


def test_a_list_that_the_script_also_holds_is_restored_in_place():
    own, followed = started({"seen": (seen := [])})
    own.seen.append(1)
    saved = followed.changed()
    own.seen.append(2)
    followed.go_back_to(saved)
    assert own.seen is seen and seen == [1]


def test_a_field_that_a_resume_gives_anew_wins_and_the_others_come_back():
    own, followed = started({"stage": Easy()})
    own.stage = replace(own.stage, level=3)
    stored = pickle.dumps(followed.changed())
    assert started({"stage": Easy(token="another")}, stored)[0].stage == Easy(3, "another")
    assert started({"stage": Easy(level=7)}, stored)[0].stage == Easy(7)
    assert started({"stage": Hard(1)}, stored)[0].stage == Hard(1)


def test_an_object_whose_class_is_gone_is_refused_by_name():
    class Gone:
        pass

    own, followed = started({"stage": None})
    own.stage = Gone()
    with pytest.raises(
        SettingsError, match=r"its stage back, which held a .*Gone, whose class cannot be found"
    ):
        started({"stage": None}, pickle.dumps(followed.changed()))
