import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.device.precision import use_precision
from axiomrl.device.staging import Staging
from axiomrl.experiment.playing.evaluation import evaluate
from axiomrl.storage.checkpoints import open_checkpoint
from tests.algorithms.test_update import RICH
from tests.batches import acted_batch, flat_parameters, make_algorithm, make_policy
from tests.running import latest_checkpoint

FIELDS = {"pixels": ((3, 5), "uint8"), "flags": ((3,), "bool"), "speed": ((3, 2), "float32")}


def test_staging_uploads_every_field_in_one_copy_and_keeps_bytes_as_bytes():
    staging = Staging(FIELDS, torch.device("meta"))
    with torch.profiler.profile() as profile:
        tensors = staging.upload()
    assert [event.name for event in profile.events() if "copy" in event.name] == ["aten::copy_"]
    assert {name: (each.shape, each.dtype, each.is_meta) for name, each in tensors.items()} == {
        name: (shape, getattr(torch, dtype), True) for name, (shape, dtype) in FIELDS.items()
    }


@pytest.mark.gpu
def test_staging_reaches_the_gpu_from_pinned_memory():
    staging = Staging(FIELDS, torch.device("cuda"))
    staging.arrays["pixels"][:] = 7
    assert torch.from_numpy(staging.arrays["pixels"]).is_pinned()
    assert staging.upload()["pixels"].sum().item() == 105


@pytest.mark.gpu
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


@pytest.mark.gpu
@pytest.mark.thorough
@pytest.mark.parametrize(("env", "rnn"), [("toy_envs:Pixels", "none"), ("probes:Recall", "gru")])
def test_a_run_on_the_gpu_learns_and_its_checkpoint_needs_none(env, rnn):
    run = axiomrl.train(env=f"tests.{env}", rnn=rnn, device="cuda", num_workers=4, total_steps=300_000)
    assert np.mean([each.episode_return for each in evaluate(open_checkpoint(run.dir), 100)]) >= 0.9
    assert all(each.is_cpu for each in latest_checkpoint(run.dir)["algorithms"][0]["policy"].values())
