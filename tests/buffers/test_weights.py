import threading

import numpy as np

from axiomrl.buffers.weights import Weights


def test_a_kept_version_is_read_and_an_overwritten_one_gives_the_latest():
    weights, out = Weights(4, kept=3), np.zeros(4, np.float32)
    for version in range(5):
        weights.publish(version, np.full(4, version))
    assert (weights.read(2, out), out.tolist()) == (2, [2] * 4)
    assert (weights.read(1, out), out.tolist()) == (4, [4] * 4)


def test_a_reader_never_sees_half_an_update():
    size = 500_000  # large copies release the interpreter lock, so the two threads really overlap
    weights, out = Weights(size, kept=2), np.zeros(size, np.float32)
    weights.publish(0, np.zeros(size, np.float32))
    writer = threading.Thread(target=lambda: [weights.publish(v, np.float32(v)) for v in range(1, 1500)])
    writer.start()
    torn = 0
    while writer.is_alive():
        version = weights.read(max(0, weights.latest - 1), out)
        torn += not (out == version).all()
    assert torn == 0
