"""An algorithm that saves each batch that it is given."""

import pickle
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from axiomrl.algorithms import APPO, Setting
from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.runtime.runner import Runner
from axiomrl.shared.messages import Report


class Recording(APPO):
    """Learns nothing."""

    seconds_per_update = Setting(0.0, "How long an update takes.")

    def update(self, batch, progress, should_stop=bool):
        time.sleep(self.seconds_per_update)
        arrays = {name: tensor.numpy() for name, tensor in batch.items()}
        Path(f"batch-{time.monotonic_ns():020}.pkl").write_bytes(pickle.dumps(arrays))
        return {"skipped_steps": torch.zeros(()), "kl": torch.zeros(())}


class RecordingInStep(Recording):
    preset, synchronous = "ppo", True


def record(seconds_per_update=0, plan=(), algo=Recording, **settings):
    """The batches that reached the learner, its reports, and the count of recoveries."""
    events, usual = [], {"env": "tests.toy_envs:Counting", "device": "cpu"}
    with ExitStack() as cleanup:
        setup = set_up(Config(algo=algo, seconds_per_update=seconds_per_update, **usual | settings), cleanup)
        blueprint = replace(setup.blueprint, plan=replace(setup.blueprint.plan, **dict(plan)))
        runner = Runner(blueprint, setup.job, events.append, bool, 0)
        runner.run()
    batches = [pickle.loads(file.read_bytes()) for file in sorted(Path().glob("batch-*.pkl"))]
    return batches, [event.metrics for event in events if isinstance(event, Report)], runner.recoveries.count


def by_env(batches, name):
    """For each Counting env's number, that field's rows in order of arrival, without the last rows."""
    rows = {}
    for batch in batches:
        for number, column in zip(batch["observation"][0, :, 0], batch[name].swapaxes(0, 1), strict=True):
            rows.setdefault(number, []).append(column[:-1])
    return {number: np.concatenate(pieces) for number, pieces in rows.items()}
