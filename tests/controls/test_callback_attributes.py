"""However a callback holds its stage, a resume or a rebuild leaves it as if nothing had happened."""

import io
import pickle
import subprocess
import sys
import threading
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from axiomrl.errors import SettingsError
from axiomrl.experiment.callback_attributes import CallbackAttributes
from axiomrl.usercode.pickles import digest_of

Phase = Enum("Phase", "CRAWL WALK JOG RUN SPRINT FLY")
Map = namedtuple("Map", "size file")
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


def next_dict(own):
    own.stage["wins"] += 1
    own.stage = own.stages[own.stage["at"] + 1]


def next_record(own):
    if own.stage:
        own.stage.level += 10
    own.stage = Easy(len(own.history), token="")
    own.history.append(own.stage)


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
    "an object of a class that was given": (
        lambda: {"kind": Hard, "dtype": np.dtype(float), "stage": Easy()},
        setting(stage=lambda own: own.kind(own.stage.level + 1, np.ones(2, own.dtype))),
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
    "the next in a list of dicts": (
        lambda: {
            "stages": (stages := [{"at": at, "wins": 0, "token": "a secret"} for at in range(6)]),
            "stage": stages[0],
        },
        next_dict,
        lambda own: (own.stage["at"], [stage["wins"] for stage in own.stages]),
    ),
    "an item beside a secret": (
        lambda: {"settings": {"token": "a secret", "level": 0}},
        lambda own: own.settings.update(level=own.settings["level"] + 1),
        lambda own: dict(own.settings),
    ),
    "a dict that is used up": (
        lambda: {"left": dict.fromkeys("abcdef")},
        lambda own: own.left.pop(min(own.left)),
        lambda own: sorted(own.left),
    ),
    "a new object in two places": (
        lambda: {"history": [], "stage": None},
        next_record,
        lambda own: repr(own.history),
    ),
    "a named tuple with a path": (
        lambda: {"stage": Map(0, Path("0.txt"))},
        setting(stage=lambda own: Map(size := own.stage.size + 1, Path(f"{size}.txt"))),
        lambda own: own.stage,
    ),
    "a defaultdict of deques": (
        lambda: {"returns": defaultdict(lambda: deque(maxlen=2))},
        lambda own: own.returns[Hard(1)].append(sum(own.returns[Hard(1)]) + 1),
        lambda own: repr(dict(own.returns)),
    ),
    "a frozenset": (
        lambda: {"skills": frozenset()},
        setting(skills=lambda own: own.skills | {len(own.skills)}),
        lambda own: own.skills,
    ),
    "a function": (
        lambda: {"rule": pop_stage},
        setting(rule=lambda own: next_stage if own.rule is pop_stage else pop_stage),
        lambda own: own.rule,
    ),
    "a generator of random numbers": (
        lambda: {"rng": np.random.default_rng(0), "level": 0},
        setting(level=lambda own: own.rng.integers(1000)),
        lambda own: own.level,
    ),
    "a tensor": (
        lambda: {"wins": torch.zeros(2)},
        lambda own: own.wins.add_(1),
        lambda own: own.wins.tolist(),
    ),
    "an array": (
        lambda: {"wins": np.zeros(2)},
        lambda own: own.wins.__iadd__([1, 2]),
        lambda own: own.wins.tolist(),
    ),
}


def started(attributes, stored=None, on_start=dict):
    own = SimpleNamespace(**attributes)
    followed = CallbackAttributes("Curriculum 1", own, pickle.loads(stored) if stored else {})
    vars(own).update(on_start())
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

    own, followed = started({"stage": None, "level": 0})
    own.stage, own.level = Gone(), 3
    stored = pickle.dumps(followed.changed())
    with pytest.raises(SettingsError, match=r"\.stage, which held a .*Gone that cannot be found"):
        started({"stage": None, "level": 0}, stored)
    assert started({"stage": None, "level": 0}, stored, on_start=lambda: {"stage": 1})[0].level == 3


def test_a_stage_may_be_one_that_on_start_makes_and_its_secrets_are_not_saved():
    def on_start():
        return {"stages": [Easy(level) for level in range(3)]}

    own, followed = started({"stage": None}, on_start=on_start)
    own.stage = own.stages[2]
    own.stage.level = 9
    own = started({"stage": None}, stored := pickle.dumps(followed.changed()), on_start)[0]
    assert own.stage is own.stages[2] and b"a secret" not in stored


def test_a_file_that_is_opened_late_stops_no_resume_and_stays_open_in_a_rebuild(caplog):
    own, followed = started({"file": None, "level": 0})
    early = followed.changed()
    with Path("levels.txt").open("w") as file:
        own.file, own.level = file, 1
        stored = pickle.dumps(followed.changed())
        followed.go_back_to(early)
    assert vars(own) == {"file": file, "level": 0} and ".file holds something" in caplog.text
    assert vars(started({"file": None, "level": 0}, stored)[0]) == {"file": None, "level": 1}


def test_a_rebuild_takes_back_an_object_that_cannot_be_saved():
    own, followed = started({"stage": None})
    own.stage = first = Hard(1, threading.Lock())
    saved = followed.changed()
    own.stage = Hard(2, threading.Lock())
    followed.go_back_to(saved)
    assert own.stage is first


@pytest.mark.parametrize("kind", [Easy, Hard])
def test_a_callback_that_trains_twice_is_resumed_by_a_new_one(kind):
    own, followed = started({"stage": Easy(), "level": 0})
    own.stage, own.level = kind(1), 1
    own, followed = started(vars(own), pickle.dumps(followed.changed()))
    own.stage, own.level = kind(own.stage.level + 1), own.level + 1
    own = started({"stage": Easy(), "level": 0}, pickle.dumps(followed.changed()))[0]
    assert (own.stage, own.level) == (kind(2), 2)


def test_a_callback_may_have_slots():
    @dataclass(slots=True)
    class Slotted:
        level: int = 0

    followed = CallbackAttributes("Slotted 1", own := Slotted(), {})
    followed.note_start()
    own.level = 3
    CallbackAttributes("Slotted 1", own := Slotted(), followed.changed())
    assert own.level == 3


WITH_A_SET = """
import pickle, sys, types
from axiomrl.experiment.callback_attributes import CallbackAttributes

own = types.SimpleNamespace(skills={"walk", "run", "jump", "turn"})
followed = CallbackAttributes("", own, pickle.load(sys.stdin.buffer))
followed.note_start()
own.skills.add(str(len(own.skills)))
print(len(own.skills), file=sys.stderr)
pickle.dump(followed.changed(), sys.stdout.buffer)
"""


def test_a_set_of_texts_is_resumed_in_a_process_that_orders_it_otherwise(monkeypatch):
    stored = pickle.dumps({})
    for seed, count in (("1", 5), ("2", 6)):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        done = subprocess.run(
            [sys.executable, "-c", WITH_A_SET], input=stored, capture_output=True, check=True
        )
        stored = done.stdout
        assert int(done.stderr) == count


def test_an_envs_attribute_that_is_a_set_counts_as_unchanged_in_any_order():
    first, second = set(range(0, 9, 8)), set(range(8, -1, -8))
    assert list(first) != list(second)
    assert digest_of([first]) == digest_of([second]) != digest_of([{0, 9}])


def test_a_saved_value_cannot_call_what_the_callback_was_given():
    class Calls:
        def __reduce__(self):
            return calls.append, (1,)

    class Forger(pickle.Pickler):
        def persistent_id(self, value):
            return ["object", repr(("notify",)), "method"] if value == calls.append else None

    calls = []
    own, followed = started({"notify": calls.append, "level": 0})
    own.level = 1
    kept = followed.changed()
    Forger(forged := io.BytesIO()).dump(Calls())
    holder, key, _, *rest = kept["entries"][0]
    kept = {"entries": [(holder, key, forged.getvalue(), *rest)], "together": forged.getvalue()}
    with pytest.raises(SettingsError, match="not callable"):
        started({"notify": calls.append, "level": 0}, pickle.dumps(kept))
    assert not calls
