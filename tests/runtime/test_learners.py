"""Several learners, over Gloo."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import axiomrl
from axiomrl.device import collectives
from axiomrl.runtime.processes.host import ProcessHost
from tests.batches import acted_batch, make_algorithm
from tests.running import ROOT, metrics_of, train_serially, wait_until

CASES = [
    {"algo": "appo", "minibatches": 2, "epochs": 1},
    {"algo": "impala", "minibatches": 1, "epochs": 1, "rnn": "gru"},
    {"algo": "ppo", "minibatches": 1, "epochs": 3, "lr_schedule": "kl"},
]


def updated(columns):
    """The weights, normalisers and statistics after three updates of each case, on these columns."""
    results = []
    for case in CASES:
        torch.manual_seed(0)
        algorithm, actor = make_algorithm(**case), make_algorithm(**case).policy
        for _ in range(3):
            batch = acted_batch(actor, columns=8)
            batch["valid"][2:, 1::2] = False  # the second learner's half has far fewer valid rows
            statistics = algorithm.update({name: each[:, columns] for name, each in batch.items()}, 0)
            algorithm.review({name: each.item() for name, each in statistics.items()})
        results.append(dict(algorithm.policy.state_dict()) | statistics)
    return results


@pytest.mark.thorough
def test_two_learners_make_the_update_of_one_on_the_joined_batch():
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    learners = [subprocess.Popen([sys.executable, "-m", __name__, rank], env=environment) for rank in "01"]
    alone = updated(slice(None))
    assert [each.wait(120) for each in learners] == [0, 0]
    first, second = torch.load("0.pt"), torch.load("1.pt")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-5, atol=1e-5)


@pytest.mark.thorough
def test_a_run_learns_and_outlives_a_rank(launch):
    flags = (
        "--env",
        "tests.probes:Quiz",
        "--num-envs",
        32,
        "--rollout",
        16,
        "--minibatches",
        2,
        "--lr",
        0.01,
    )
    run = launch(
        *flags, "--learners", 2, "--num-workers", 1, "--total-steps", "1e9", "--checkpoint-seconds", 0.5
    )
    while metrics_of(run.wait_for_progress().dir)[-1]["episode_return"] < 0.9:
        assert run.steps < 300_000
    run.child("rank1").kill()
    run.wait_for_output("the rank1 process was ended")
    run.wait_for_progress().wait_for_progress().interrupt()
    assert (run.summary["learners"], run.summary["restarts"], run.processes()) == (2, 1, [])
    assert run.summary["node_steps"] == {"local": run.summary["steps"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "dqn"}, "--learners and --algo dqn"),
        ({"serial": True}, "--learners and --serial"),
        ({"num_envs": 3}, "must divide a batch's 3 trajectories"),
    ],
)
def test_what_cannot_be_shared_is_refused(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        axiomrl.train(learners=2, device="cpu", **settings)


@pytest.mark.thorough
def test_a_rank_that_ends_before_the_runner_has_seen_the_stop_is_no_fault(monkeypatch):
    def late_poll(host, seconds):
        if metrics_of("run") and not stopped:
            stopped.append(signal.raise_signal(signal.SIGINT))
            wait_until(
                lambda: any(each.name == "rank1" and each.exit_code is not None for each in host._children)
            )
        return poll(host, seconds)

    poll, stopped = ProcessHost.poll, []
    monkeypatch.setattr(ProcessHost, "poll", late_poll)
    with pytest.raises(KeyboardInterrupt):
        train_serially(serial=False, learners=2, num_workers=1, total_steps=10**9)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["restarts"]) == ("interrupted", 0)


if __name__ == "__main__":
    rank = int(sys.argv[1])
    torch.set_num_threads(1)
    collectives.join("meeting", rank, 2, on_gpus=False)
    torch.save(updated(slice(rank, None, 2)), f"{rank}.pt")
