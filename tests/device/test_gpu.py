import pytest
import torch

from axiomrl.device.precision import use_precision
from axiomrl.device.staging import Staging
from tests.algorithms.test_update import RICH
from tests.batches import acted_batch, flat_parameters, make_algorithm, make_policy

pytestmark = pytest.mark.gpu
FIELDS = {"pixels": ((3, 5), "uint8"), "flags": ((3,), "bool"), "speed": ((3, 2), "float32")}


def test_staging_uploads_every_field_in_one_copy_and_keeps_bytes_as_bytes(simulated):
    staging = Staging(FIELDS, torch.device("cuda"))
    with simulated.counting() as counted:
        tensors = staging.upload()
    assert (counted.kernels, counted.waits) == (1, 0)
    assert {name: (values.shape, values.dtype, values.is_cuda) for name, values in tensors.items()} == {
        name: (shape, getattr(torch, dtype), True) for name, (shape, dtype) in FIELDS.items()
    }


def test_staging_reaches_the_gpu_from_pinned_memory():
    staging = Staging(FIELDS, torch.device("cuda"))
    staging.arrays["pixels"][:] = 7
    assert torch.from_numpy(staging.arrays["pixels"]).is_pinned()
    assert staging.upload()["pixels"].sum().item() == 105


@pytest.mark.parametrize("rnn", ["none", "lstm"])
def test_an_update_on_the_gpu_never_syncs_and_matches_the_cpu(rnn):
    settings = RICH | {"rnn": rnn, "minibatches": 1, "lr": 1e-4, "cuda_graphs": False}
    use_precision("fp32")
    on_cpu, on_gpu = make_algorithm(**settings), make_algorithm(device="cuda", **settings)
    on_gpu.policy.load_state_dict(on_cpu.policy.state_dict())
    batch, start = acted_batch(make_policy(**settings)), flat_parameters(on_cpu.policy)
    uploaded = {name: each.cuda() for name, each in batch.items()}
    torch.cuda.set_sync_debug_mode("error")
    try:
        statistics = on_gpu.update(uploaded, 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = on_cpu.update(batch, 0)
    torch.testing.assert_close(statistics, expected, rtol=0.01, atol=1e-3, check_device=False)
    moved, wanted = flat_parameters(on_gpu.policy).cpu() - start, flat_parameters(on_cpu.policy) - start
    assert (moved - wanted).norm() < 0.05 * wanted.norm()
