"""The sampler on its own, for a learner of the user's."""

import os
from contextlib import ExitStack
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any, Self

from torch import Tensor

from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.experiment.preparing.merging import combined
from axiomrl.experiment.preparing.setup import set_up
from axiomrl.models.policy import Tensors
from axiomrl.models.weights import FlatWeights, load_weights
from axiomrl.runtime.batch_sampler import BatchSampler
from axiomrl.shared.recent import RecentEpisodes


class Sampler:
    """Gives batches of trajectories, `{field: tensor [rollout + 1, columns, ...]}`, to `total_steps`.

    It takes the settings of `train`. Whatever you do to `policy` reaches the workers with the next batch
    that you ask for. Use it in a `with` block, or `close` it.
    """

    def __init__(self, config: Config | str | os.PathLike[str] | None = None, **settings: Any) -> None:
        given = combined(config, settings)
        if given.run_dir:
            raise SettingsError("a sampler keeps no folder; to act with a run's weights, give init_from")
        if given.dataset or given.learners > 1:
            raise SettingsError(
                "a sampler steps envs for one learner of yours, so it takes no dataset or learners"
            )
        with TemporaryDirectory() as folder, ExitStack() as cleanup:
            setup = set_up(given.replace(run_dir=folder, replay_device="learner", simulator=False), cleanup)
        if len(setup.job.policy_map.names) > 1 or setup.job.config.self_play:
            raise SettingsError("a sampler has one policy: no --population, --self-play or separate policies")
        self.config = setup.blueprint.config
        self.steps = 0
        self._episodes = RecentEpisodes()
        self.policy = setup.job.make_policy().to(self.config.device)
        load_weights(self.policy, setup.start.algorithms[0]["policy"])
        self._weights = FlatWeights(self.policy)
        self._version = count()
        self._batches = BatchSampler(setup.blueprint, setup.job, (0,), None)
        self._is_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensors:
        if self.steps >= self.config.total_steps:
            self.close()
        if not self._is_open:
            raise StopIteration
        batch = self._batches.next_batch(next(self._version), self._weights.get().cpu().numpy())
        self.steps += batch.steps
        for episodes in batch.episodes:
            self._episodes.add(episodes)
        return {name: tensor.clone() for name, tensor in batch.tensors.items()}

    @property
    def episode_return(self) -> float | None:
        """The mean of each env's latest episodes, 100 or more in all. None until every env has ended one."""
        return self._episodes.means().get("episode_return")

    def env_actions(self, action: Tensor) -> Any:
        """What the envs were given for a row of actions [N, size], batched as a vector env takes it."""
        return self.policy.layout.actions.batched(action.cpu().numpy())

    def close(self) -> None:
        self._is_open = False
        self._batches.stop()
