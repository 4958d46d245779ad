"""Steps the envs of several tasks in one batch, and gives each task a share of the steps by its weight."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axiomrl.envs.adapters.agents import AgentEnvs
from axiomrl.envs.adapters.batch import NO_ENV, EnvBatch, Outcome, close_quietly
from axiomrl.envs.adapters.single import GOLDEN_RATIO, LoopedEnvs
from axiomrl.envs.adapters.tuples import game_of
from axiomrl.envs.making.attributes import has_attribute, set_attributes
from axiomrl.envs.spaces.layout import Arrays
from axiomrl.envs.spaces.observations import TASK

ROUNDING = 1e-9  # of an env's steps; a smaller share is no share


class Task(NamedTuple):
    """One of a run's tasks."""

    name: str
    make: Callable[[], Any]
    weight: float  # at the start
    finite_horizon: bool


class TaskSchedule:
    """Chooses the task of each env's next episode.

    The weights are laid end to end, and each env gets an equal stretch of that line. So most envs stay with
    one task. An env whose stretch holds several plays whichever is furthest behind its share of steps.
    """

    def __init__(self, envs: int, weights: Iterable[float], rng: np.random.Generator) -> None:
        self._rng = rng
        # Neighbouring envs get distant stretches, so that a minibatch of neighbours has every task.
        self._starts = (np.arange(envs) * GOLDEN_RATIO % 1).argsort().argsort()[:, None]
        self.set_weights(weights)

    def set_weights(self, weights: Iterable[float]) -> None:
        """Steps from before a change count for nothing after it."""
        sizes = np.array(list(weights))
        edges = np.cumsum([0, *sizes / sizes.max()])
        edges *= len(self._starts) / edges[-1]
        self._shares = np.diff(np.clip(edges, self._starts, self._starts + 1))  # [envs, tasks]
        self._steps = np.zeros_like(self._shares)

    def count(self, env: int, task: int, steps: int) -> None:
        self._steps[env, task] += steps

    def next_task(self, env: int) -> int:
        (own,) = np.nonzero(self._shares[env] > ROUNDING)
        if len(own) == 1:
            return int(own[0])
        shares = self._shares[env, own]
        # A draw settles ties, or the batches of all workers would begin with the same task.
        return int(own[((self._steps[env, own] + self._rng.exponential(size=len(own))) / shares).argmin()])


class TaskEnvs(EnvBatch):
    """Comes before an adapter of single envs, and swaps the env in a place between two episodes.

    An env that is swapped out stays open, and goes on when its place comes back to its task.
    """

    _make: Callable[[], Any]

    def __init__(self, tasks: Iterable[Task], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tasks = list(tasks)
        places = range(len(self.envs))
        self._schedule = TaskSchedule(len(places), (task.weight for task in self._tasks), self._seeds)
        self._task_of = np.array([self._schedule.next_task(place) for place in places])
        self._counted_to = [0] * len(places)  # the step up to which the schedule knows each place's steps
        self._resting: dict[tuple[int, int], Any] = {}  # by place and task
        roles = range(len(self.policy_map.roles))
        self._task_fields = {self.policy_map.stored_name(role, TASK) for role in roles}
        self._agents = len(self.policy_map.role_of_agent)

    @abstractmethod
    def _between_episodes(self) -> Iterable[int]:
        """The places whose envs the next step resets."""

    @abstractmethod
    def _put_in(self, place: int, env: Any, seed: int | None) -> None:
        """Has that env play the place's next episode. A new env comes with its `seed`."""

    def start(self) -> Arrays:
        return self._with_tasks(super().start())

    def step(self, actions: Any, row: Arrays) -> Outcome:
        for place in self._between_episodes():
            self._choose_task(place)
        outcome = super().step(actions, row)  # type: ignore[safe-super]
        self._with_tasks(row)
        return outcome

    def set_task_weights(self, weights: Mapping[str, float]) -> None:
        self._schedule.set_weights(weights[task.name] for task in self._tasks)
        self._counted_to = [self.steps] * len(self.envs)
        if not self.instances:
            self._task_of[:] = [self._schedule.next_task(place) for place in range(len(self.envs))]

    def set_attributes(self, attributes: dict[str, Any]) -> None:
        super().set_attributes(attributes)
        for env in self._resting.values():
            set_attributes(env, attributes)

    def env_to_ask(self, attribute: str) -> Any:
        envs = [*self.instances, *self._resting.values()]
        return next((env for env in envs if has_attribute(env, attribute)), envs[0])

    def keep_state(self, at_once: bool = False) -> None:
        """Each place keeps a state for every task."""
        if self.keeper:
            envs = self._resting | dict(zip(enumerate(self._task_of.tolist()), self.instances, strict=True))
            everywhere = np.ndindex(len(self.envs), len(self._tasks))
            self.keeper.keep(
                [envs.get((place, task)) for place, task in everywhere], self._attributes, at_once
            )

    def restore_state(self, env: Any, place: int = 0) -> int | None:
        return super().restore_state(env, place * len(self._tasks) + int(self._task_of[place]))

    def close(self) -> None:
        super().close()
        for env in self._resting.values():
            close_quietly(env)

    def _build(self, place: int, row: Arrays) -> Any:
        task = self._tasks[self._task_of[place]]
        self._make = task.make
        self.book.set_task(place, task.name)
        return super()._build(place, row)  # type: ignore[misc]

    def _has_finite_horizon(self, place: int) -> bool:
        return self._tasks[self._task_of[place]].finite_horizon

    def _choose_task(self, place: int) -> None:
        last = int(self._task_of[place])
        # The step that resets an env is no step of its task.
        self._schedule.count(place, last, max(0, self.steps - self._counted_to[place]))
        self._counted_to[place] = self.steps + 1
        if (task := self._schedule.next_task(place)) == last:
            return
        self._task_of[place] = task
        self.book.set_task(place, self._tasks[task].name)
        leaving = self.instances[place]
        if (place, task) in self._resting:
            self._put_in(place, self._resting.pop((place, task)), None)
        else:
            self.retry.retrying(partial(self._build_for, place, self._tasks[task]))
        self._resting[place, last] = leaving

    def _build_for(self, place: int, task: Task) -> None:
        self.running[0] = self.envs[place]
        env = self._prepared(task.make(), place)
        try:
            self._put_in(place, env, self._next_seed(2**31))
        except BaseException:
            close_quietly(env)
            raise
        self.running[0] = NO_ENV

    def _with_tasks(self, row: Arrays) -> Arrays:
        for name in self._task_fields:
            row[name][:] = self._task_of if self._agents == 1 else self._task_of.repeat(self._agents)
        return row


class LoopedTaskEnvs(TaskEnvs, LoopedEnvs):
    """Tasks with one agent."""

    def _between_episodes(self) -> Iterable[int]:
        return self._ended

    def _put_in(self, place: int, env: Any, seed: int | None) -> None:
        if seed is not None:
            env.reset(seed=seed)
        self.instances[place] = env


class AgentTaskEnvs(TaskEnvs, AgentEnvs):
    """Tasks with many agents."""

    def _between_episodes(self) -> Iterable[int]:
        return [place for place, movers in self._movers.items() if not movers]

    def _put_in(self, place: int, env: Any, seed: int | None) -> None:
        game = game_of(env, self.policy_map.agents)
        if seed is not None:
            game.reset(seed)
        self.instances[place] = env
        self._games[place] = game
