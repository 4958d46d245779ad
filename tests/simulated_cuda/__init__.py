"""A simulated CUDA device, on which a CPU build of torch runs the project's real CUDA path.

Its tensors are plain tensors on `cuda:N` over host memory, and its kernels are the CPU's. So `torch.cuda`,
autograd's streams, autocast and CUDA graphs all run, with real values and in every process. It is no GPU:
docs/gpu.md says what it catches, and what it cannot show.

    backend/        the device, in C++
    operations.py   which operations have a CUDA kernel, and how each behaves
    build.py        compiles the backend, and gives the variables that put a process on it
    startup/        loads it into each such process, when that imports torch
    library.py      the compiled backend, as Python calls it
    bindings.py     what a CUDA build of torch has, and a CPU build lacks
    cells.py        the recurrent kernels that only CUDA has
    log.py          what the device found, in any process
    inspector.py    the counts that a test may ask for
    plugin.py       runs the tests marked `gpu` on it
"""
