import numpy as np
import pytest

from axiomrl.shared.weights import Mailbox, Weights


def test_a_kept_version_is_read_and_an_overwritten_one_gives_the_latest():
    weights, out = Weights(4, kept=3), np.zeros(4, np.float32)
    for version in range(5):
        weights.publish(version, np.full(4, version))
    assert (weights.read(2, out), out.tolist()) == (2, [2] * 4)
    assert (weights.read(1, out), out.tolist()) == (4, [4] * 4)


def test_a_read_that_a_write_overlaps_is_made_again():
    weights = Weights(4, kept=2)
    weights.publish(0, np.zeros(4))

    class Interrupted(np.ndarray):
        def __setitem__(self, where, values):
            super().__setitem__(slice(2), values[:2])
            if weights.latest == 0:  # halfway through the copy, its place is written over
                for version in (1, 2):
                    weights.publish(version, np.full(4, version))
            super().__setitem__(slice(2, 4), values[2:])

    out = np.zeros(4, np.float32).view(Interrupted)
    assert (weights.read(0, out), out.tolist()) == (2, [2] * 4)


def test_a_mailbox_outlives_a_writer_that_ends_in_the_middle_of_a_write(monkeypatch):
    def end():
        raise SystemExit

    box = Mailbox()
    box.put("first")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("axiomrl.shared.weights.memory_fence", end)
        box.put("lost")
    assert box.get() == "first"
    box.put("third")
    assert box.get() == "third"
