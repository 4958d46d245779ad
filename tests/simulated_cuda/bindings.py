"""Gives `torch._C` what a CUDA build has, so that the Python code of `torch.cuda` runs unchanged.

startup/sitecustomize.py calls the three public functions in turn, while torch is being imported. So torch is
imported inside functions here.
"""

import os
import sys
from types import SimpleNamespace

from .library import FOLDER, backend

DEVICE_NAME = "simulated CUDA device (no GPU)"
CUDA_DEVICE_TYPE = 1  # c10::DeviceType::CUDA

_driver_pid = None  # of the process that first asked the driver anything; no fork of it can use CUDA
_kernels = None  # the Python kernels stay registered for as long as this lives


def before_torch():
    """Loads the backend, which torch must find registered when it starts."""
    count = int(os.environ.get("SIMULATED_CUDA_DEVICES", 2))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(count, sum(name.strip().isdigit() for name in visible.split(",")))
    backend.set_device_count(count)
    backend.set_capacity(int(1e9 * float(os.environ.get("SIMULATED_CUDA_GB", 80))))


def before_torch_cuda():
    """Adds the names that `torch.cuda` looks for."""
    import torch

    class Stream(torch.Stream):
        def __new__(cls, priority=0, **ids):
            if ids:
                return super().__new__(cls, **ids)
            return super().__new__(cls, torch.device("cuda", backend.get_device()))

        @property
        def cuda_stream(self):
            return self.stream_id

    class Event(torch.Event):
        def __new__(cls, **options):
            return super().__new__(cls, "cuda")

    # Functions of ctypes are wrapped, since torch.export hashes these, and those cannot be hashed.
    vars(torch._C).update(
        _has_cuda=True,
        _cudart=SimpleNamespace(cudaMemGetInfo=_free_and_total_memory),
        _CudaStreamBase=Stream,
        _CudaEventBase=Event,
        _CUDAGraph=Graph,
        _graph_pool_handle=lambda: (0, 0),
        _cuda_init=_initialize,
        _cuda_isInBadFork=_is_in_bad_fork,
        _cuda_getDeviceCount=_ask_driver_for_count,
        _cuda_getArchFlags=lambda: "sm_80 sm_90",
        _cuda_getDevice=lambda: backend.get_device(),
        _cuda_setDevice=_set_device,
        _cuda_exchangeDevice=_exchange_device,
        _cuda_maybeExchangeDevice=_exchange_device_lazily,
        _cuda_getCurrentStream=lambda device: (backend.get_stream(device), device, CUDA_DEVICE_TYPE),
        _cuda_getDefaultStream=lambda device: (0, device, CUDA_DEVICE_TYPE),
        _cuda_getCurrentRawStream=lambda device: backend.get_stream(device),
        _cuda_setStream=_set_stream,
        _cuda_isCurrentStreamCapturing=lambda: backend.is_capturing(),
        _cuda_synchronize=lambda: torch._C._accelerator_synchronizeDevice(backend.get_device()),
        _cuda_set_sync_debug_mode=lambda mode: backend.forbid_waits(mode == 2),  # which is "error"
        _cuda_emptyCache=lambda: None,
        _host_emptyCache=lambda: None,
    )


def after_torch():
    """Registers the kernels."""
    global _kernels
    import torch

    from .cells import CELLS

    torch.cuda._device_count_nvml = lambda: backend.device_count()
    _kernels = torch.library.Library("aten", "IMPL")
    for name, function in CELLS.items():  # for the CPU, where the backend looks for every kernel
        _kernels.impl(name, function, "CPU")
    _kernels.impl("record_stream", lambda tensor, stream: None, "CUDA")  # freed memory is never reused
    backend.register_kernels((FOLDER / "operations.txt").read_bytes())
    _log_errors_in_captures(torch.cuda.graph)
    _allow_deepcopy(torch)
    _send_collectives_through_gloo(torch.distributed)


class Graph:
    """The base class of `torch.cuda.CUDAGraph`."""

    _recording = None

    def __new__(cls, keep_graph=False):
        return super().__new__(cls)

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._recording = _Recording(_operations().begin_capture(pool[1] if pool else 0))

    def capture_end(self):
        _operations().end_capture(self._recording.address)

    def replay(self):
        _operations().replay(self._recording.address)

    def pool(self):
        return 0, self._recording.address

    def reset(self):
        self._recording = None


class _Recording:
    """Owns a graph of the backend. `Graph` cannot, since `torch.cuda.CUDAGraph` overrides `__del__`."""

    def __init__(self, address):
        self.address = address

    def __del__(self, is_finalizing=sys.is_finalizing):
        if not is_finalizing():
            backend.destroy_graph(self.address)


def _operations():
    return sys.modules["torch"].ops.simulated_cuda


def _ask_driver_for_count():
    global _driver_pid
    _driver_pid = _driver_pid or os.getpid()
    return backend.device_count()


def _is_in_bad_fork():
    return _driver_pid not in (None, os.getpid())


def _initialize():
    import torch

    count = _ask_driver_for_count()
    if not count:
        raise RuntimeError("No CUDA GPUs are available")
    torch.cuda.default_generators = tuple(_operations().default_generator(index) for index in range(count))
    torch.cuda._get_device_properties = lambda index: SimpleNamespace(
        name=DEVICE_NAME, major=9, minor=0, total_memory=backend.capacity()
    )


def _free_and_total_memory(device):
    _operations().open_context(device)
    return backend.capacity() - backend.used_bytes(device), backend.capacity()


def _set_device(device):
    """Since CUDA 12, this opens a context on the device."""
    _operations().open_context(device)
    backend.set_device(device)


def _exchange_device(device):
    if device >= 0 and device != backend.get_device():
        _operations().open_context(device)
    return _exchange_device_lazily(device)


def _exchange_device_lazily(device):
    """How `torch.cuda.device` goes back to the device from before, without opening a context there."""
    if device < 0:
        return -1
    before = backend.get_device()
    backend.set_device(device)
    return before


def _set_stream(stream_id, device_index, device_type):
    if device_index != backend.get_device():
        _set_device(device_index)
    backend.set_stream(device_index, stream_id)


def _log_errors_in_captures(graph_context):
    """Whatever ends a capture early is a finding, also if torch or Python raised it and not the backend."""
    end_capture = graph_context.__exit__

    def log_and_end_capture(self, kind, error, traceback):
        if isinstance(error, Exception):
            first_line = str(error).partition("\n")[0]
            backend.log_finding(f"a capture ended in {kind.__name__}: {first_line}".encode())
        return end_capture(self, kind, error, traceback)

    graph_context.__exit__ = log_and_end_capture


def _allow_deepcopy(torch):
    """`deepcopy` allocates a bare CUDA storage, which a CPU build cannot. A tensor can do that for it."""
    clone_on_host = torch.UntypedStorage.clone

    def clone(storage):
        if storage.device.type != "cuda":
            return clone_on_host(storage)
        as_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        return as_bytes.clone().untyped_storage()

    torch.UntypedStorage.clone = clone


def _send_collectives_through_gloo(distributed):
    """NCCL is not simulated, apart from its rule that each rank has a GPU of its own."""
    init_process_group = distributed.init_process_group

    def through_host(collective):
        def call(tensor, *arguments):
            if tensor.is_cuda and tensor.device.index != distributed.get_rank():
                backend.log_finding(f"rank {distributed.get_rank()} uses {tensor.device}".encode())
            on_host = tensor.cpu()
            collective(on_host, *arguments)
            tensor.copy_(on_host)

        return call

    distributed.init_process_group = lambda backend, **options: init_process_group("gloo", **options)
    distributed.all_reduce = through_host(distributed.all_reduce)
    distributed.broadcast = through_host(distributed.broadcast)
