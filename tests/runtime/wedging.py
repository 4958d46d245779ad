import ctypes
import gc
import os
from pathlib import Path

import faster_fifo

from tests.probes import Quiz


class WedgesTheQueue(Quiz):
    """When the file `wedge` appears, dies while holding the mutex of the queue of full slots."""

    def step(self, action):
        try:
            Path("wedge").unlink()
        except FileNotFoundError:
            return super().step(action)
        gc.unfreeze()
        (queue,) = [each for each in gc.get_objects() if type(each) is faster_fifo.Queue]
        mutex = ctypes.addressof(queue.queue_obj_buffer) + MUTEX_OFFSET
        ctypes.CDLL(None).pthread_mutex_lock(ctypes.c_void_p(mutex))
        os._exit(1)


# In faster-fifo 1.5: after six counters, and the mutex's attributes with their padding.
MUTEX_OFFSET = 56
