"""Which saved replays a learner goes on with, and how it keeps them up to date."""

import logging
from itertools import count

from axiomrl.algorithms import OffPolicy
from axiomrl.config.settings import having
from axiomrl.config.traits import Trait
from axiomrl.learner.trainer import Trainer
from axiomrl.runtime.job import TrainingJob
from axiomrl.storage.changes import task_began
from axiomrl.storage.replay_files import ReplayWriter, load_replay

log = logging.getLogger(__name__)


class SavedReplays(ReplayWriter):
    """Fills the trainer's replays for a run that has these steps, unless their rows are of another task."""

    def __init__(self, job: TrainingJob, trainer: Trainer, steps: int) -> None:
        self._folder, self._steps = job.folder.replay, steps
        replays = {
            self._folder / str(index): algorithm.replay
            for index, algorithm in enumerate(trainer.algorithms)
            if isinstance(algorithm, OffPolicy)
        }
        super().__init__(replays if job.config.save_replay else {})
        shaping = having(Trait.SHAPES_REWARDS)
        reshaped = [change["steps"] for change in job.changes if change["setting"] in shaping]
        self._is_outdated = self._folder.exists() and max([task_began(job.changes), *reshaped]) >= steps
        if self._is_outdated:
            log.info("The task or its rewards have changed, so the replay is filled afresh.")
            return
        for folder, replay in replays.items() if job.config.save_replay else ():
            load_replay(replay, folder)
        if steps and not all(replay.steps for replay in replays.values()):
            why = "none was saved" if job.config.save_replay else "--save-replay would have kept it"
            log.warning("The replay is filled afresh; %s.", why)

    def write_ahead(self) -> None:
        """An outdated replay is moved only now, so that a start which learns nothing changes nothing."""
        if self._is_outdated and self._folder.exists():
            names = (f"replay-{self._steps}{'-again' * number}" for number in count())
            kept = next(path for name in names if not (path := self._folder.with_name(name)).exists())
            self._folder.rename(kept)
            log.info("The old replay is kept as %s, which may be deleted.", kept.name)
        self._is_outdated = False
        super().write_ahead()
