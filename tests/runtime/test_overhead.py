from types import SimpleNamespace

import pytest

from axiomrl.config.settings import Config
from axiomrl.runtime import overhead
from axiomrl.sampling.plan import Plan
from tests.runtime.recording import record

NOTICE = "2 envs at a time, in 30 µs, and much of that is overhead. For more steps a second, raise --num-envs"


@pytest.mark.parametrize(
    ("envs", "microseconds", "learner_busy", "notices"),
    [(64, 30, 0.2, 1), (64, 3000, 0.2, 0), (1024, 30, 0.2, 0), (64, 30, 0.99, 0)],
    ids=["small groups of cheap envs", "costly envs", "large groups", "a busy learner"],
)
def test_a_run_says_once_that_overhead_holds_it_back(
    envs, microseconds, learner_busy, notices, monkeypatch, caplog
):
    config = Config(num_workers=32, num_envs=envs, batch_size=64 * envs, inference="local")
    pipeline = SimpleNamespace(config=config, plan=Plan.of(config, 1, False, 32), has_workers=True)
    # The workers' start took seven seconds, which must not count.
    used = iter((7 + 0.6 * report, round(0.6e6 * report / microseconds)) for report in range(9))
    monkeypatch.setattr(overhead, "_used_by_workers", lambda _: next(used))
    notice = overhead.OverheadNotice()
    with caplog.at_level("INFO", "axiomrl"):
        for _ in range(9):
            notice.check(pipeline, {"busy/workers": 0.4, "busy/inference": 0.3, "busy/learner": learner_busy})
    assert len(caplog.messages) == caplog.text.count(NOTICE) == notices


@pytest.mark.thorough
def test_the_notice_reads_the_real_workers(monkeypatch, caplog):
    monkeypatch.setattr(overhead, "CHEAP_STEP_SECONDS", 1)
    monkeypatch.setattr(overhead, "MEASURED_SECONDS", 0.01)
    monkeypatch.setattr(overhead, "bottleneck", lambda *_: "workers")
    with caplog.at_level("INFO", "axiomrl"):
        record(num_workers=2, num_envs=2, rollout=512, total_steps=10**9, max_seconds=8)
    assert caplog.text.count("A worker steps only 1 env at a time") == 1
