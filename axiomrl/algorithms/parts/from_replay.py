"""Gradient steps on minibatches from a replay, a dataset or both. Each algorithm supplies one step."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from axiomrl.algorithms.parts import burn_in
from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.algorithms.parts.dataset_states import DatasetStates
from axiomrl.config.own_settings import Uses
from axiomrl.config.settings import Config
from axiomrl.device.compiled import Compiled
from axiomrl.device.cuda import generator_for
from axiomrl.device.graphs import Graphed
from axiomrl.envs.adapters.infos import info_field
from axiomrl.errors import SettingsError
from axiomrl.models.carry import STAND_IN
from axiomrl.models.policy import Policy, Tensors
from axiomrl.replay.mixture import Mixture
from axiomrl.replay.store import Carries, Minibatch, Replay

# A block is a run of gradient steps whose minibatches are drawn together. These limit its size.
LONGEST_BLOCK = 16
MOST_DRAWN_BYTES = 4_000_000
FIRST_CORRECTION = 0.4  # the exponent of the importance weights, which rises to 1 (Schaul et al. 2016)
Drawn = Minibatch | Tensors  # transitions, or sequences
Measured = tuple[Tensors, dict[str, int]]  # the sum of each statistic, and the count of its values


class FromReplay(Algorithm):
    """Learns in blocks of gradient steps. A block, with its sampling, is one CUDA graph.

    With a `dataset`, `dataset_share` of every minibatch comes from the dataset, and the rest from `replay`.
    A subclass that lists `rnn` in `uses` takes a recurrent policy, whose minibatches come from sequences.
    """

    uses = Uses(
        "gamma",
        "reward_clip",
        "n_step",
        "prioritized",
        "dataset",
        "clip_dataset",
        "compile",
        "burn_in",
        rnn="none",
        extra_loss=None,
    )
    replay: Replay

    def __init__(self, policy: Any, settings: Config) -> None:
        super().__init__(policy, settings)
        self._length = self.drawn_steps(settings)
        self._burns_in = self.burns_in(settings)
        # What is drawn for one gradient step: so many transitions, or so many sequences.
        self._batch_size = burn_in.sequence_count(settings) if self._burns_in else settings.batch_size or 1
        further = (
            [*self.extra_field_shapes(policy), *map(info_field, settings.info_fields)]
            if self._burns_in
            else []
        )
        self._row_fields = [*policy.layout.fields, *further]
        self._batch_axis = 1 if self._length else 0
        self._row_bytes = sum(rows.nbytes for rows in policy.layout.empty_rows(1).values())
        self._zero = torch.zeros((), device=self.device)

    @classmethod
    def sequence_length(cls, settings: Config) -> int:
        """The steps L of the sequences that it learns from, or 0 if it learns from transitions."""
        return 0

    @classmethod
    def burns_in(cls, settings: Config) -> bool:
        """Whether `learn` gets transitions that are picked from sequences, as a recurrent core needs."""
        return settings.rnn != "none" and not cls.sequence_length(settings)

    @classmethod
    def drawn_steps(cls, settings: Config) -> int:
        """The length of the sequences that it draws from the replay, or 0 if it draws single transitions."""
        return burn_in.sequence_steps(settings) if cls.burns_in(settings) else cls.sequence_length(settings)

    @classmethod
    def carries(cls, policy: Policy, settings: Config) -> Carries | None:
        """What its replay keeps of the policy's carry, for sequences to start from."""
        length = cls.drawn_steps(settings)
        if length and (taken := cls.extra_field_shapes(policy).keys() & {"weight", "carry"}):
            raise SettingsError(f"the extra field {min(taken)!r} has a name that sequences use; rename it")
        if not (length and policy.carried):
            return None
        if length < settings.rollout:
            raise SettingsError(
                f"sequences of {length} steps start once in each --rollout of {settings.rollout}, "
                "so some steps would be in none; make the rollout no longer than they are"
            )
        return Carries(policy.carried, settings.rollout)

    @abstractmethod
    def learn(self, batch: Any) -> Tensor:
        """Makes one gradient step on a `Minibatch`. Returns N errors, which set the priorities.

        With a `sequence_length`, the batch is a dict of N sequences, [L + 1, N, ...], each within one
        episode. It has a batch of trajectories' observations, `action`, `reward`, `valid`, `final`,
        `terminated` and `padding`. The importance `weight` and the policy's carry have only the first row.
        """

    @property
    def dataset_share(self) -> float:
        return self.settings.dataset_share

    @property
    def gradient_steps(self) -> int:
        return self._optimizers[0].steps

    @property
    def steps_per_cycle(self) -> int:
        """The gradient steps after which `learn` repeats, such as TD3's delay. A graph holds whole cycles."""
        return 1

    def _block_size(self, usual_steps: float = LONGEST_BLOCK) -> int:
        """Returns a block's gradient steps. A graph holds no more than a usual update earns."""
        minibatch_bytes = self._row_bytes * self._batch_size * max(1, self._length)
        most = min(LONGEST_BLOCK, 1 + MOST_DRAWN_BYTES // minibatch_bytes)
        if not self._graphed_block.is_on:
            return most
        return max(1, int(min(most, usual_steps)) // self.steps_per_cycle) * self.steps_per_cycle

    def _train_on_replay(
        self, steps: int, block: int, progress: float, should_stop: Callable[[], bool]
    ) -> Tensors:
        """Makes that many gradient steps, and returns the means of their statistics."""
        for optimizer in self._optimizers:
            optimizer.schedule(progress)
        self._decide_on_compiling(progress, [self, self.policy, self._private])
        device = self._replay_device
        rng = generator_for(device)
        rng.manual_seed(self.settings.seed + 1_000_003 * self.gradient_steps)
        correction = torch.full((), FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress, device=device)
        sums = {"skipped_steps": self._zero}
        counts = Counter(skipped_steps=1)
        for done in range(0, steps, block):
            if should_stop():
                break
            size = (2, min(block, steps - done) * self._batch_size)
            uniform = torch.rand(size, generator=rng, dtype=torch.float64, device=device)
            added, counted = self._run_block(uniform, correction)
            before = [sums.get(name, self._zero) for name in added]
            sums |= zip(added, torch._foreach_add(before, list(added.values())), strict=True)
            counts.update(counted)
        means = torch._foreach_div(list(sums.values()), [counts[name] for name in sums])
        return dict(zip(sums, means, strict=True)) | {"lr": self._optimizers[0].lr_tensor.clone()}

    def _run_block(self, uniform: Tensor, correction: Tensor) -> Measured:
        phase = self.gradient_steps % self.steps_per_cycle  # a graph holds what `learn` does at one phase
        if self._draws_in_graph:
            return self._graphed_block((uniform, correction), phase)
        return self._draw_and_learn(self._learn_on_device, (uniform, correction), phase)

    @cached_property
    def _mixture(self) -> Mixture:
        of_dataset = round(self.dataset_share * self._batch_size) if self.dataset else 0
        if self.dataset is None or not of_dataset:
            return Mixture([self.replay], [self._batch_size])
        if of_dataset == self._batch_size:
            return Mixture([self.dataset], [of_dataset])
        return Mixture([self.dataset, self.replay], [of_dataset, self._batch_size - of_dataset])

    @cached_property
    def _dataset_states(self) -> DatasetStates | None:
        if not (self._burns_in and self._mixture.replays[0] is self.dataset):
            return None
        return DatasetStates(self.dataset, self.policy, self.settings.rollout)

    @property
    def _replay_device(self) -> torch.device:
        return self._mixture.replays[0].device

    @property
    def _replay_is_here(self) -> bool:
        """A replay that is too large for the device is sampled on the host, outside the graph."""
        return self._replay_device.type == self.device.type

    @property
    def _draws_in_graph(self) -> bool:
        return self._replay_is_here

    @cached_property
    def _graphed_block(self) -> Graphed:
        function: Callable[..., Any] = self._learn_in_turn
        changes = []
        if self._draws_in_graph:
            function = partial(self._draw_and_learn, function)
            prioritized = [replay for replay in self._mixture.replays if replay.prioritized]
            changes = [tensor for replay in prioritized for tensor in replay.priority_state]
            changes += self._dataset_states.tensors if self._dataset_states else []
        code = [self, self.policy, self._private]
        return self._graphed(function, "the update", self._optimizers, changes, code)

    def _draw_and_learn(
        self, learn: Callable[..., Any], inputs: tuple[Tensor, Tensor], phase: int
    ) -> Measured:
        uniform, correction = inputs
        states = self._dataset_states  # made before the first draw, since it limits where sequences start
        read = partial(self._read, correction=correction)
        places, drawn = self._mixture.sample(uniform, read, self._batch_axis)
        errors, measured = learn(drawn, phase)
        if self.settings.prioritized:
            self._mixture.update_priorities(places, errors)
        if states:
            states.renew(places[0])
        return measured

    def _read(self, replay: Replay, places: Tensor, correction: Tensor) -> Drawn:
        if not self._length:
            gamma = self.settings.gamma if self._replay_is_here else float(self.settings.gamma)
            return replay.transitions(places, self.settings.n_step, gamma, correction)
        sequences = replay.sequences(places, self._length, correction)
        if replay is self.dataset and self._dataset_states:
            return (
                sequences | self._dataset_states.at(places) | {STAND_IN: torch.zeros_like(sequences["final"])}
            )
        if replay is self.dataset:  # which has no carries, so they start at zero
            for name, (shape, dtype) in self.policy.carried.items():
                sequences[name] = places.new_zeros(1, len(places), *shape, dtype=getattr(torch, dtype))
        return sequences

    def _learn_on_device(self, drawn: Drawn, phase: int) -> tuple[Any, Measured]:
        return self._graphed_block(tree_map(lambda values: values.to(self.device), drawn), phase)

    def _learn_in_turn(self, drawn: Drawn, phase: int) -> tuple[Any, Measured]:
        """Returns the errors of all rows, if they set priorities, and what was measured."""
        errors, measured = self._learn_compiled(drawn) if self._compiles else self._learn_eagerly(drawn)
        sums = {name: values.sum() for name, values in measured.items()}
        sums["skipped_steps"] = (~measured.get("gradient_norm", self._zero).isfinite()).sum()
        counts = {name: values.numel() for name, values in measured.items()}
        return torch.cat(errors) if self.settings.prioritized else None, (sums, counts)

    def _learn_eagerly(self, drawn: Drawn) -> tuple[list[Tensor], Tensors]:
        tensors, nest = tree_flatten(drawn)
        size = self._batch_size
        minibatches = map(
            nest.unflatten, zip(*(rows.split(size, self._batch_axis) for rows in tensors), strict=True)
        )
        learn = self._learn_after_burn_in if self._burns_in else self.learn
        return [learn(minibatch).detach() for minibatch in minibatches], self._take_measured()

    def _learn_after_burn_in(self, sequences: Any) -> Tensor:
        transitions = burn_in.transitions_in(sequences, self._row_fields, self.settings)
        errors = self.learn(transitions.minibatch)
        return transitions.errors_by_sequence(errors.detach()) if self.settings.prioritized else errors

    def _learn_compiled(self, drawn: Drawn) -> tuple[list[Tensor], Tensors]:
        errors, by_names = [], defaultdict(list)
        steps = self._compiled_step.on_pieces(
            drawn, self._batch_size, self._batch_axis, lambda: self.gradient_steps % self.steps_per_cycle
        )
        for own_errors, names, statistics in steps:  # each step writes over the results of the one before
            by_names[names].append(statistics.clone())
            if self.settings.prioritized:
                errors.append(own_errors.clone())
        measured = defaultdict(list)
        for names, rows in by_names.items():
            for name, values in zip(names, torch.stack(rows, 1), strict=True):
                measured[name].append(values)
        return errors, {name: torch.cat(values) for name, values in measured.items()}

    @cached_property
    def _compiled_step(self) -> Compiled:
        def step(minibatch: Drawn, phase: int) -> tuple[Tensor, tuple[str, ...], Tensor]:
            """Returns the errors, and the statistics as one vector, with a name for each element."""
            (errors,), measured = self._learn_eagerly(minibatch)
            names = tuple(name for name, values in measured.items() for _ in range(values.numel()))
            return errors, names, torch.cat([torch.zeros(0), *map(torch.flatten, measured.values())])

        return self._compiled(step, self._optimizers, [], [self, self.policy, self._private])
