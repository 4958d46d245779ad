"""A job whose algorithm learns nothing, and saves each batch that it is given."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from axiomrl.config.settings import Config
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.models.flat import FlatWeights
from axiomrl.runtime.job import TrainingJob
from axiomrl.runtime.runner import Runner
from axiomrl.shared.counters import Counters
from axiomrl.shared.messages import Report


@dataclass
class RecordingJob:
    real: TrainingJob
    seconds_per_update: float
    counters: Counters = field(default_factory=Counters)

    def make_policy(self, index=0):
        return self.real.make_policy(index)

    def restore(self, pipeline):
        self._weights = FlatWeights(self.make_policy()).get().numpy()
        return self

    def weights(self):
        return self._weights

    def update(self, batch, progress, should_stop):
        time.sleep(self.seconds_per_update)
        np.savez(
            f"batch-{self.counters.version:05}.npz", **{name: each.numpy() for name, each in batch.items()}
        )
        return {"skipped_steps": torch.zeros(())}

    def standings(self, *_):
        return {}

    take_stock = review = save = standings


def record(seconds_per_update=0, plan=(), **settings):
    """The batches that reached the learner, its last report, and the count of recoveries."""
    events = []
    with ExitStack() as cleanup:
        setup = set_up(Config(**{"env": "tests.toy_envs:Counting", "device": "cpu"} | settings), cleanup)
        blueprint = replace(setup.blueprint, plan=replace(setup.blueprint.plan, **dict(plan)))
        runner = Runner(blueprint, RecordingJob(setup.job, seconds_per_update), events.append, bool, 0)
        runner.run()
    batches = [dict(np.load(file)) for file in sorted(Path().glob("batch-*.npz"))]
    return batches, [event.metrics for event in events if isinstance(event, Report)], runner.recoveries.count


def by_env(batches, name):
    """For each Counting env's number, that field's rows in order of arrival, without the last rows."""
    rows = {}
    for batch in batches:
        for number, column in zip(batch["observation"][0, :, 0], batch[name].swapaxes(0, 1), strict=True):
            rows.setdefault(number, []).append(column[:-1])
    return {number: np.concatenate(pieces) for number, pieces in rows.items()}
