"""`make gpu` can fail, keeps its deadline, and claims no more than it measured."""

import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from axiomrl.config.types import BUILT_IN_ALGORITHMS
from benchmarks import common
from benchmarks.gpu.checks import ALGORITHMS, FEATURES, run_check
from benchmarks.gpu.inventory import Inventory, take_inventory
from benchmarks.gpu.jobs import Job, Result, Scheduler
from benchmarks.gpu.machine import Machine
from benchmarks.gpu.plan import checks_at_once, plan
from benchmarks.gpu.report import Report
from benchmarks.gpu.timing import Timer
from benchmarks.gpu.workloads import WORKLOADS
from tests.running import ROOT, wait_until

BARE = Inventory(sys.executable, "3.11.0")
ON_CPU = Machine("cpu", 2, BARE, {})
IMAGINED_GPU = Machine("cuda", 16, replace(BARE, gpus=["imagined"]), {})


def results_of(*jobs, seconds=120):
    results = {}
    Scheduler(Path.cwd()).run(jobs, 1, time.monotonic() + seconds, results.__setitem__)
    return results


def report_of(machine, results, shrink=1):
    timer = Timer(machine, shrink, 4)
    waiting = {job.name: Result() for part in plan(timer, 570) for job in part.jobs}
    report = Report(Path("report.md"), timer, waiting, time.monotonic())
    for name, result in results.items():
        report.record(name, result)
    return report


def rows(file, first_cell):
    lines = Path(file).read_text().splitlines()
    return [line[2:-2].split(" | ")[1:] for line in lines if line.startswith(f"| {first_cell} |")]


def timed(rate):
    return Result("passed", steps_per_second=rate)


def make_gpu(arguments):
    command = ["make", "-C", ROOT, "gpu", f"PYTHON={sys.executable}", f"ARGS={arguments}"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, env=hidden, capture_output=True, text=True, check=False)


def test_every_algorithm_has_a_check():
    assert sorted(check.settings["algo"] for check in ALGORITHMS.values()) == BUILT_IN_ALGORITHMS


def test_a_hung_job_fails_and_leaves_no_process_and_the_deadline_cuts_the_rest():
    pid_file = Path("pid").absolute()

    def hang(shell):
        shell.run(["sh", "-c", f"setsid sleep 600 & echo $! >> {pid_file}; wait"])

    results = results_of(Job("hung", hang, 1), Job("cut", hang, 600), Job("late", hang, 600), seconds=3)
    assert [str(results[name]) for name in ("hung", "cut", "late")] == [
        "failed: still running after 1 s",
        "not run: out of time",
        "not run: out of time",
    ]
    pids = set(map(int, pid_file.read_text().split()))
    assert 1 <= len(pids) <= 2
    living = lambda: {each.pid for each in psutil.process_iter(["status"]) if each.info["status"] != "zombie"}  # noqa: E731
    wait_until(lambda: not pids & living(), 10)


@pytest.mark.thorough
def test_a_check_that_learns_nothing_fails():
    check = FEATURES["serial"]
    check = replace(check, settings=check.settings | {"lr": 1e-9, "total_steps": 300})
    (result,) = results_of(Job("idle", lambda shell: run_check(check, None, ON_CPU, shell), 120)).values()
    assert result.status == "failed" and result.note.endswith("below 0.9")


def test_a_missing_extra_or_peer_is_not_a_failure():
    jobs = {job.name: job for part in plan(Timer(ON_CPU, 64, 1), 570) for job in part.jobs}
    names = ["pytest -m gpu", "iql eager", "self-play", "time pong graphed", "time cartpole sf"]
    assert {each.status for each in results_of(*map(jobs.get, names)).values()} == {"not installed"}


@pytest.mark.parametrize(
    ("puffer", "ratio", "verdict"),
    [
        (timed(50), "3.00", "met"),
        (timed(200), "1.50", "**missed**"),
        (Result("not run", "out of time"), "3.00", "open: PufferLib not timed"),
        (Result("failed", "exit code 1"), "3.00", "open: PufferLib not timed"),
    ],
)
def test_a_target_is_met_only_against_the_fastest_of_all_its_peers(puffer, ratio, verdict):
    results = {"graphed": timed(300), "eager": timed(75), "sf": timed(100), "puffer": puffer}
    report = report_of(IMAGINED_GPU, {f"time pong {name}": each for name, each in results.items()})
    arms, peers = rows(report.file, "pong")
    assert (arms[:3], peers[2:], report.failures) == (["300", "75", "4.00"], [ratio, "2", verdict], [])


def test_a_rehearsal_compares_no_arms_and_judges_no_target():
    results = {"time sac graphed": timed(900), "time sac eager": timed(300), "time sac sb3": timed(100)}
    report = report_of(ON_CPU, results)
    _, arms, peers = rows(report.file, "sac")
    assert (arms[2], peers[-1]) == ("not compared", "not judged")
    assert "Nothing ran on a GPU" in report.file.read_text()


@pytest.mark.parametrize(("free_gib", "jobs"), [(80, 8), (10, 2), (1, 1)])
def test_no_more_checks_run_at_once_than_the_gpu_has_free_memory_for(free_gib, jobs):
    own = replace(IMAGINED_GPU.own, free_gpu_bytes=free_gib * 2**30)
    assert checks_at_once(replace(IMAGINED_GPU, own=own)) == jobs


@pytest.mark.gpu
@pytest.mark.usefixtures("simulated")
def test_the_simulated_device_is_named_as_such_and_none_of_its_times_is_reported_or_recorded(monkeypatch):
    machine = Machine("cuda", 16, take_inventory(), {})
    report = report_of(machine, {"gru": Result("passed", episode_return=1, seconds=7)})
    text = report.file.read_text()
    assert "Nothing ran on a GPU" in text and rows(report.file, "gru") == [["0.9", "passed: 1.00"]]
    assert not re.search(r"\d s\b|steps a second", text)
    assert not [name for name in report.results if name.startswith("time ")]
    monkeypatch.setattr(common, "RESULTS", Path("results"))
    with pytest.raises(SystemExit, match="simulated"):
        common.record("speed", {"steps_per_second": 1})
    assert not Path("results").exists()


@pytest.mark.gpu
@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [*(f"{algo} {arm}" for algo in ALGORITHMS for arm in ("graphed", "eager")), *FEATURES]
)
def test_each_check_passes_on_the_device(name):
    checks = plan(Timer(Machine("cuda", 2, take_inventory(), {}), 1, 1), seconds=10_000)[0].jobs
    (result,) = results_of(next(job for job in checks if job.name == name), seconds=10_000).values()
    if result.note == "needs two GPUs":
        pytest.skip(result.note)
    assert result.status == "passed", f"{result}\n{result.log_tail}"


def test_a_failure_of_ours_counts_and_its_log_is_in_the_report():
    report = report_of(ON_CPU, {"gru": Result("failed", "exit code 1", log_tail="the capture differs")})
    assert report.failures == ["gru"] and "the capture differs" in report.file.read_text()


@pytest.mark.thorough
def test_without_a_gpu_it_says_how_to_rehearse_and_writes_nothing(tmp_path):
    made = make_gpu(f"--output {tmp_path}/gpu/report.md")
    assert made.returncode and "sees no GPU" in made.stderr and "--device cpu" in made.stderr
    assert not Path("gpu").exists()


@pytest.mark.thorough
def test_the_rehearsal_runs_every_part(tmp_path):
    made = make_gpu(f"--device cpu --shrink 64 --timed-seconds 1 --output {tmp_path}/report.md")
    text = Path("report.md").read_text()
    assert made.returncode == 0 and "failed:" not in text and "out of time" not in text, text
    assert text.startswith("# CPU rehearsal")
    for algo in ALGORITHMS:
        assert [cell.split(":")[0] for cell in rows("report.md", algo)[0][1:]] == ["passed", "passed"]
    for feature in FEATURES:
        assert rows("report.md", feature)[0][1].startswith("passed")
    for workload in WORKLOADS:
        assert all(int(rate.replace(",", "")) > 0 for rate in rows("report.md", workload)[-2][:2])
