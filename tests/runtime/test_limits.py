"""A run sizes itself to what it is granted."""

import os
import subprocess
from pathlib import Path

import pytest

import axiomrl
from axiomrl import linux
from axiomrl.experiment.preparing.limits import has_kernels
from tests.running import checkpoint_steps, metrics_of, wait_until


def with_tmpfs(size, folder, then=""):
    """A prefix that runs a command with a small file system of its own on this folder."""
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && {then} exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("mount namespaces are not allowed here")
    return prefix


@pytest.mark.thorough
def test_32_workers_and_large_slots_fit_a_64_mb_shm_and_1024_files(launch):
    flags = (
        "--env",
        "tests.toy_envs:Huge",
        "--encoder",
        "mlp",
        "--hidden",
        1,
        "--no-normalize-obs",
        "--epochs",
        1,
    )
    sizes = ("--num-workers", 32, "--num-envs", 32, "--rollout", 1, "--total-steps", 100)  # 128 MB of slots
    run = launch(*flags, *sizes, prefix=with_tmpfs("64m", "/dev/shm", "ulimit -n 1024 &&"))
    assert run.wait() == 0, run.output
    assert "32 workers with central inference" in run.output or linux.granted_cpus() >= 32


@pytest.mark.thorough
def test_the_default_worker_count_follows_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        run = axiomrl.train(total_steps=1, epochs=1, device="cpu")
    finally:
        os.sched_setaffinity(0, allowed)
    assert run.status == "finished"
    assert "\nnum_workers: 1\n" in (run.dir / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "4096",
                "job/step/memory.max": "max",
            },
        ),
        (
            "3:cpu,cpuacct:/job\n2:memory:/job",
            {
                "cpu/job/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "4096",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_limits_count_also_from_a_parent_group(monkeypatch, membership, files):
    for name, content in {"own": membership, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content + "\n")
    monkeypatch.setattr(linux, "CGROUP_ROOT", Path())
    monkeypatch.setattr(linux, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (linux.granted_cpus(), linux.available_memory()) == (3, 4096)


def test_buffers_beyond_memory_are_refused_with_their_size_and_the_flags():
    with pytest.raises(
        axiomrl.SettingsError, match=r"need 10,\d{3}\.\d GB.*--num-envs, --rollout, --batch-size"
    ):
        axiomrl.train(
            env="tests.toy_envs:Huge", num_envs=100_000, rollout=32, encoder="mlp", hidden=1, run_dir="run"
        )
    assert not Path("run").exists()


@pytest.mark.thorough
def test_a_full_disk_costs_no_checkpoint_and_training_goes_on(launch, tmp_path):
    (tmp_path / "run").mkdir()
    flags = ("--serial", "--total-steps", "1e12", "--checkpoint-seconds", 0.2)
    run = launch(*flags, prefix=with_tmpfs("4m", tmp_path / "run"))
    inside = Path(f"/proc/{run.process.pid}/root{run.dir}")  # the small disk, as that process sees it
    wait_until(lambda: metrics_of(inside))

    def fill():
        subprocess.run(
            ["sh", "-c", 'cat /dev/zero >> "$0"', inside / "filler"], capture_output=True, check=False
        )
        return "Could not save a checkpoint" in run.output

    wait_until(fill)
    saved = checkpoint_steps(inside)[-1]
    assert isinstance(axiomrl.load(inside / f"checkpoints/step-{saved}.pt"), axiomrl.Agent)
    (inside / "filler").unlink()
    wait_until(lambda: checkpoint_steps(inside)[-1] > saved)
    assert run.process.poll() is None


def test_memory_in_use_and_the_soft_limit_count_and_the_page_cache_does_not(monkeypatch):
    files = {"own": "0::/", "memory.max": "9000", "memory.high": "8000", "memory.current": "5000"}
    for name, content in (files | {"memory.stat": "anon 3000\ninactive_file 2000"}).items():
        Path(name).write_text(content)
    monkeypatch.setattr(linux, "CGROUP_ROOT", Path())
    monkeypatch.setattr(linux, "OWN_CGROUPS", Path("own"))
    assert linux.available_memory() == 5000


def test_slurms_grant_bounds_the_cpus(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert linux.granted_cpus() == 1


@pytest.mark.parametrize(
    ("built", "gpu", "runs"),
    [
        ("sm_80 sm_90", (8, 6), True),
        ("sm_80 sm_90", (7, 0), False),
        ("sm_80 sm_90a", (12, 0), False),
        ("sm_80 compute_90", (12, 0), True),
        ("sm_100 sm_120", (12, 0), True),
    ],
)
def test_a_gpu_is_usable_only_if_torch_has_kernels_for_it(built, gpu, runs, monkeypatch):
    monkeypatch.setattr("torch.cuda.get_arch_list", built.split)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: gpu)
    assert has_kernels.__wrapped__("cuda") == runs
