"""The learner of a run that has a dataset, and so no source."""

from axiomrl.learner.progress import Progress
from axiomrl.learner.trainer import Trainer
from axiomrl.replay.store import Replay


class OfflineLearner:
    """Its steps are the samples that it has trained on, `rows` for each gradient step."""

    def __init__(self, dataset: Replay, rows: int, trainer: Trainer, progress: Progress) -> None:
        self._dataset, self._rows, self._trainer, self.progress = dataset, rows, trainer, progress

    def close(self) -> None:
        """It has nothing to close."""

    def step(self) -> None:
        """Makes one update."""
        trainer, progress = self._trainer, self.progress
        with progress.meter:
            before = trainer.gradient_steps
            measured = trainer.update(self._dataset, progress.begin_update(), progress.should_stop)
            made = trainer.gradient_steps - before
            progress.count(made * self._rows, made)
            statistics = trainer.review(measured)
        progress.record(statistics | {"policy_lag": 0})
