"""Evaluates checkpoints on the learner's own simulator, since no second one may be built."""

from axiomrl.config.settings import Config
from axiomrl.learner.progress import Hooks
from axiomrl.models.weights import load_weights
from axiomrl.runtime.job import TrainingJob
from axiomrl.shared.counters import has_crossed
from axiomrl.shared.messages import Evaluated
from axiomrl.sources.simulator import SimulatorSource
from axiomrl.storage.checkpoints import Checkpoint


def evaluates_in_learner(config: Config) -> bool:
    """Another env is evaluated as usual, in a process of its own."""
    return bool(config.simulator and config.eval_every) and not (
        config.eval_env or config.eval_env_kwargs or config.eval_envs
    )


class InPlaceEvaluation:
    """Training waits for it. `steps` are those that the run has already."""

    def __init__(self, source: SimulatorSource, job: TrainingJob, hooks: Hooks, steps: int) -> None:
        self._source, self._job, self._hooks, self._seen = source, job, hooks, steps

    def __call__(self, steps: int) -> None:
        """Plays with the checkpoint of these steps, if an evaluation is due."""
        job, config = self._job, self._job.config
        before, self._seen = self._seen, steps
        if not (has_crossed(before, steps, config.eval_every) or before < config.total_steps <= steps):
            return
        policies = []
        for role, state in enumerate(Checkpoint.read(job.checkpoints.of_step(steps)).of_member().algorithms):
            policies.append(job.make_policy(role).to(config.device))
            load_weights(policies[-1], state["policy"])
        if episodes := self._source.evaluate(policies, self._hooks.stopping):
            self._hooks.emit(Evaluated(steps, episodes))
