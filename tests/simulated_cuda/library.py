"""The compiled backend, as Python calls it. Only a process on the simulated device can import this."""

import ctypes
import os
from pathlib import Path

FOLDER = Path(os.environ["SIMULATED_CUDA_BUILD"])


class Counters(ctypes.Structure):
    """As in backend/device.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("kernels", "waits", "captures", "replays", "live_graphs", "peak_bytes")
    ]


backend = ctypes.CDLL(str(FOLDER / "backend.so"))
backend.set_capacity.argtypes = [ctypes.c_int64]
backend.destroy_graph.argtypes = [ctypes.c_void_p]
backend.capacity.restype = ctypes.c_int64
backend.used_bytes.restype = ctypes.c_int64
backend.is_capturing.restype = ctypes.c_bool
backend.counters.restype = ctypes.POINTER(Counters)

counters = backend.counters().contents  # live: each read gives the count as it is now
