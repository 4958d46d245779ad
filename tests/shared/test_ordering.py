"""Arm may reorder reads and writes, so a fence must stand between data and the counter that speaks of it."""

from itertools import groupby

import numpy as np
import pytest

from axiomrl.shared import memory, slots, weights


@pytest.fixture
def order(monkeypatch):
    """Gives the shared arrays that a call touches, in order, with | for each fence."""
    touched = []

    def noting(block, name):
        touched.append(name)
        return block.arrays[name]

    monkeypatch.setattr(memory.SharedBlock, "__getitem__", noting)
    for module in (slots, weights):
        monkeypatch.setattr(module, "memory_fence", lambda: touched.append("|"))

    def of(call, *arguments):
        touched.clear()
        call(*arguments)
        return " ".join(name for name, _ in groupby(touched))

    return of


def test_weights_are_fenced_from_their_stamps(order):
    ring = weights.Weights(2, kept=2)
    assert order(ring.publish, 1, np.ones(2)) == "stamps | values | stamps | latest"
    assert order(ring.read, 1, np.ones(2)) == "stamps | values | stamps"


def test_a_mailbox_is_fenced_from_its_stamp(order):
    box = weights.Mailbox()
    assert order(box.put, "news") == "latest stamps | values | stamps | latest"
    assert order(box.get) == "latest stamps | values | stamps"


def test_a_slots_rows_are_fenced_from_its_counters(order):
    ring = slots.Slots({"reward": ((), "float32")}, {}, 1, [1], 2)
    assert order(ring.grant, 0, 5).endswith("version granted | granted")
    assert order(ring.may_fill, 0, 0) == "granted |"
    assert order(ring.mark_filled, 0) == "| filled"
    assert order(ring.fillings, 0) == "filled |"
