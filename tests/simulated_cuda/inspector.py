"""What a test may ask of the simulated device. The fixture `simulated` gives one."""

from contextlib import contextmanager
from types import SimpleNamespace

from tests.simulated_cuda.library import backend, counters

EVENTS = ("kernels", "waits", "captures", "replays")


class Inspector:
    """`log` covers every process of the test. The rest is of this process alone."""

    def __init__(self, log):
        self.log = log
        self._capacity = backend.capacity()

    @property
    def live_graphs(self):
        return counters.live_graphs

    @property
    def used_bytes(self):
        """Of all devices, with the pools of graphs."""
        return sum(backend.used_bytes(device) for device in range(backend.device_count()))

    @contextmanager
    def counting(self):
        """Yields what then gets the block's count of each of EVENTS, and the `peak_bytes` that it added."""
        counted = SimpleNamespace()
        before = {name: getattr(counters, name) for name in EVENTS}
        counters.peak_bytes = bytes_before = self.used_bytes
        yield counted
        for name in EVENTS:
            setattr(counted, name, getattr(counters, name) - before[name])
        counted.peak_bytes = counters.peak_bytes - bytes_before

    def set_capacity(self, size):
        """Gives each device that many bytes, until the test ends."""
        backend.set_capacity(int(size))

    def close(self):
        backend.set_capacity(self._capacity)
