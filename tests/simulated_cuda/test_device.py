"""The simulated device computes what the CPU does, and catches faults that are planted in it."""

import copy
import gc
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("simulated")]


def captured(function):
    """A graph of the function, and the result that its replays write to."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            result = function()
    finally:
        torch.cuda.set_stream(torch.cuda.default_stream())  # a capture that fails does not switch back
    return graph, result


def add_a_host_tensor(values):
    values + torch.ones(4)


def add_a_tensor_of_another_gpu(values):
    values + values.to("cuda:1")


def stack_with_a_host_scalar(values):
    torch.stack([values[0], torch.tensor(1.0)])


def read_a_value_in_a_capture(values):
    captured(lambda: values.sum().item())


def upload_in_a_capture(values):
    captured(lambda: torch.tensor([1.0], device="cuda"))


def index_with_a_list_in_a_capture(values):
    captured(lambda: values[[0, 1]])


def index_with_a_mask_in_a_capture(values):
    captured(lambda: values[values > 1])


def assign_a_number_in_a_capture(values):
    captured(lambda: values.__setitem__(0, 1.0))


def draw_on_a_host_generator(values):
    values.normal_(generator=torch.Generator())


def draw_on_an_own_generator_in_a_capture(values):
    generator = torch.Generator("cuda")
    captured(lambda: values.normal_(generator=generator))


def read_on_another_stream_without_waiting(values):
    values.add_(1)
    with torch.cuda.stream(torch.cuda.Stream()):
        values + 1


def rewrite_pinned_memory_during_its_upload(values):
    pinned = torch.zeros(4, pin_memory=True)
    values.copy_(pinned, non_blocking=True)
    pinned.numpy()[:] = 1
    torch.cuda.synchronize()


def replay_after_an_input_was_freed(values):
    inputs = [values.clone()]
    graph, _ = captured(lambda: inputs[0] + 1)
    inputs.clear()
    graph.replay()


def capture_a_gradient_that_belongs_to_the_default_stream(values):
    layer = nn.Linear(4, 1).cuda()
    earlier = layer(values)  # keeps the weight's AccumulateGrad node alive, with its stream
    captured(lambda: torch.autograd.grad(layer(values).sum(), layer.weight))
    del earlier


def destroy_a_graph_in_a_capture(values):
    graphs = [captured(lambda: values + 1)]
    captured(lambda: (graphs.clear(), values + 1))


def copy_one_dtype_to_several(values):
    torch._foreach_copy_([values.clone(), values.long()], [values, values])


def wait_where_waits_are_forbidden(values):
    torch.cuda.set_sync_debug_mode("error")
    try:
        values.tolist()
    finally:
        torch.cuda.set_sync_debug_mode("default")


FAULTS = {
    add_a_host_tensor: "on the same device",
    add_a_tensor_of_another_gpu: "on the same device",
    stack_with_a_host_scalar: "on the same device",
    read_a_value_in_a_capture: "not permitted when stream is capturing",
    upload_in_a_capture: "unless the CPU tensor is pinned",
    index_with_a_list_in_a_capture: "captur",
    index_with_a_mask_in_a_capture: "not permitted when stream is capturing",
    assign_a_number_in_a_capture: "captur",
    draw_on_a_host_generator: "device type for generator",
    draw_on_an_own_generator_in_a_capture: "generator not in capture mode",
    read_on_another_stream_without_waiting: "a race between streams",
    rewrite_pinned_memory_during_its_upload: "pinned memory was rewritten",
    replay_after_an_input_was_freed: "freed after its capture",
    capture_a_gradient_that_belongs_to_the_default_stream: "stale reference to the default stream",
    destroy_a_graph_in_a_capture: "destroyed during a capture",
    copy_one_dtype_to_several: "wrong values on torch 2.6",
    wait_where_waits_are_forbidden: "a synchronizing CUDA operation",
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("plant", FAULTS)
def test_a_planted_fault_raises_and_is_logged(plant, simulated):
    with pytest.raises(RuntimeError):
        plant(torch.arange(4.0, device="cuda"))
    assert FAULTS[plant] in simulated.log.take_findings()[0]


def test_a_fork_cannot_use_the_device_and_its_finding_reaches_the_log(simulated):
    values = torch.ones(4, device="cuda")
    if not (child := os.fork()):
        try:
            values + 1
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    (finding,) = simulated.log.take_findings()
    assert "forked subprocess" in finding


@pytest.mark.parametrize(
    "network",
    [nn.GRUCell(3, 4), nn.LSTMCell(3, 4), nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())],
    ids=["gru", "lstm", "batch norm"],
)
def test_gradients_are_those_of_the_cpu(network):
    def gradients(network, inputs):
        outputs = network(inputs)
        if isinstance(network, nn.RNNCellBase):  # a second step, so that the state counts too
            outputs = network(inputs, outputs)
        return torch.autograd.grad(sum(output.square().sum() for output in outputs), network.parameters())

    inputs = torch.randn(5, 3)
    on_device = copy.deepcopy(copy.deepcopy(network).cuda())  # the second copy is made on the device
    found = gradients(on_device, inputs.cuda())
    assert all(gradient.is_cuda for gradient in found)
    assert_close(found, gradients(network, inputs), atol=1e-4, rtol=1e-3, check_device=False)


def test_a_capture_runs_nothing_and_a_replay_draws_what_the_eager_code_does():
    values = torch.arange(4.0, device="cuda")
    graph, result = captured(lambda: 2 * values.add_(1) + torch.rand(4, device="cuda"))
    assert values.tolist() == [0, 1, 2, 3] and result.isnan().all()
    torch.manual_seed(1)
    graph.replay()
    torch.manual_seed(1)
    assert values.tolist() == [1, 2, 3, 4]
    assert result.equal(2 * values + torch.rand(4, device="cuda"))


def test_a_download_that_does_not_block_arrives_only_when_the_host_waits():
    pinned = torch.zeros(2, pin_memory=True)
    pinned.copy_(torch.ones(2, device="cuda"), non_blocking=True)
    assert pinned.tolist() == [0, 0]
    torch.cuda.synchronize()
    assert pinned.tolist() == [1, 1]


def test_autocast_applies():
    values = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert (values @ values).dtype == torch.bfloat16


def test_a_graph_keeps_the_most_memory_that_it_used_until_it_is_destroyed(simulated):
    gc.collect()
    values = torch.ones(1000, device="cuda")
    before = simulated.used_bytes
    graph, total = captured(lambda: (values + 1).sum())
    assert simulated.used_bytes - before == values.nbytes + total.nbytes
    del graph
    assert simulated.used_bytes - before == total.nbytes


def test_a_full_device_is_out_of_memory(simulated):
    simulated.set_capacity(simulated.used_bytes + 1000)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(simulated.used_bytes + 1001, dtype=torch.uint8, device="cuda")


RECORDING_BESIDE_UPLOADS = """
import threading, torch
stream, pinned = torch.cuda.Stream(), torch.zeros(64, pin_memory=True)
on_device = pinned.cuda()

def upload():
    for _ in range(5000):
        with torch.cuda.stream(stream):
            on_device.copy_(pinned, non_blocking=True)
        stream.synchronize()

(thread := threading.Thread(target=upload)).start()
while thread.is_alive():
    torch.cuda.Event().record()
"""


@pytest.mark.gpu
@pytest.mark.thorough
def test_a_thread_that_holds_the_gil_and_one_that_waits_for_a_stream_do_not_deadlock(simulated):
    """In a process of its own, since a deadlock with the GIL would keep this one from timing out."""
    command = [sys.executable, "-c", RECORDING_BESIDE_UPLOADS]
    assert subprocess.run(command, timeout=120, check=False).returncode == 0
