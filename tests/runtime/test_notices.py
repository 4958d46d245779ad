"""What children tell the runner arrives whole, whatever its size, and whoever is killed or slow."""

import os
import signal
from contextlib import closing
from functools import partial

import pytest

import axiomrl
from axiomrl.runtime.processes.channels import Notices
from axiomrl.runtime.processes.child import Child
from tests.running import checkpoint_steps, wait_until


def test_large_notices_arrive_whole_beside_one_that_a_kill_cuts_short():
    notices, arrived = Notices(), []
    with closing(Child("cut", partial(notices.put_nowait, b"c" * 5_000_000))) as cut:
        notices.wait(60)  # until it has begun; nothing reads yet, so it cannot finish
        os.kill(cut.pid, signal.SIGKILL)
    sent = [b"a" * 5_000_000, b"b" * 5_000_000]
    senders = [Child("sender", partial(notices.put_nowait, content)) for content in sent]
    wait_until(lambda: arrived.extend(notices.drain()) or all(child.exit_code == 0 for child in senders))
    for child in senders:
        child.close()
    assert sorted([*arrived, *notices.drain()]) == sent


@pytest.mark.thorough
def test_a_slow_callback_does_not_hold_the_learner_up_and_misses_no_update():
    seen = []

    class Slow(axiomrl.Callback):
        every_steps = 1

        def on_steps(self, run):
            if not seen:  # by the end, the learner has sent more than a socket holds
                wait_until(lambda: checkpoint_steps(run.dir)[-1] == 1200)
            seen.append(run.steps)

    tiny = {"num_envs": 1, "rollout": 2, "minibatches": 1, "epochs": 1, "hidden": [4], "num_workers": 1}
    axiomrl.train(env="tests.probes:Quiz", total_steps=1200, device="cpu", callbacks=Slow(), **tiny)
    assert len(seen) > 400 and seen == sorted(set(seen)) and seen[-1] == 1200
