"""The base class of all policies, and the actor-critic policy. Both take rows as a slot stores them."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from axiomrl.config.settings import ModelSettings
from axiomrl.device.precision import in_bf16
from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.envs.spaces.observations import MASK_KEY, TASK
from axiomrl.errors import SettingsError
from axiomrl.models.carry import STAND_IN
from axiomrl.models.core_factory import make_core
from axiomrl.models.cores import unroll_together
from axiomrl.models.encoders import make_encoder
from axiomrl.models.heads.distributions import Distribution
from axiomrl.models.heads.factory import make_head
from axiomrl.models.heads.own import UserHead
from axiomrl.models.inputs import Input, LastActionInput, make_inputs, prepared
from axiomrl.models.keys import critic_only_parts
from axiomrl.models.layers import initialized, joined, last_layer_of, project
from axiomrl.models.sequences import PickedRows
from axiomrl.models.task_scales import TaskScales
from axiomrl.models.value_scales import ReturnNormalizer


class Decision(NamedTuple):
    """What a policy does with N rows."""

    action: Tensor  # [N, action size]
    log_prob: Tensor  # [N]
    state: Any  # [N, state size] for the next row, or None; a dict of what is `carried`, if that is more


class PolicyOutput(NamedTuple):
    """The result of a training pass over stored rows. Each field is [T, B]."""

    log_prob: Tensor  # of the stored action
    entropy: Tensor
    value: Tensor  # in the units of the policy's return normaliser


class Trunk(nn.Module):
    """An encoder, and a recurrent core if there is one. It owns `span` of the policy's state."""

    def __init__(self, inputs: list[Input], settings: ModelSettings, state_offset: int = 0) -> None:
        super().__init__()
        self.encoder, features = make_encoder(inputs, settings)
        # Only our MLP mixes the task with the observation. Features from elsewhere get a gain for each task.
        is_mixed = ":" not in settings.encoder and not any(source.part.is_spatial for source in inputs)
        tasks = [source.shape[0] for source in inputs if source.part.root == TASK and not is_mixed]
        # Equal gains would let the gradients of tasks that need opposite actions cancel.
        self.task_gains = nn.Parameter(2 * torch.rand(tasks[0], features)) if tasks else None
        self.core = make_core(features, settings)
        self.size = settings.rnn_size if self.core else features
        self.span = slice(state_offset, state_offset + (self.core.state_size if self.core else 0))
        self.bf16 = False

    def step(self, parts: Tensors, rows: Tensors) -> tuple[Tensor, Tensor | None]:
        """The features [N, size] of one step, and the core's next state if there is a core."""
        features = self(parts)
        return (features, None) if self.core is None else self.core(features, rows["state"][:, self.span])

    def unroll(self, parts: Tensors, batch: Tensors) -> Tensor:
        """The features [T x B, size] of trajectories, whose `parts` are flattened likewise."""
        return unroll_trunks([self], parts, batch)[0]

    def forward(self, parts: Tensors) -> Tensor:
        """The features before the core. Rows that were picked from sequences get those after it."""
        if self.core is not None and isinstance(parts, PickedRows):
            return self.unroll(parts.flat, parts.sequences).index_select(0, parts.places)
        if self.bf16:
            with in_bf16(next(iter(parts.values())).device):
                features = self.encoder(parts).float()
        else:
            features = self.encoder(parts)
        return features if self.task_gains is None else features * (parts[TASK] @ self.task_gains)


def unroll_trunks(trunks: list[Trunk], parts: Tensors, batch: Tensors) -> list[Tensor]:
    """Unrolls several trunks. Their cores step together, so two trunks take the operations of one."""
    features, final = {trunk: trunk(parts) for trunk in trunks}, batch["final"]
    if cores := {trunk: trunk.core for trunk in trunks if trunk.core is not None}:
        inputs = [features[trunk].unflatten(0, final.shape) for trunk in cores]
        states = [batch["state"][0, :, trunk.span] for trunk in cores]
        unrolled = unroll_together([*cores.values()], inputs, states, final)
        for trunk, outputs in zip(cores, unrolled, strict=True):
            if STAND_IN in batch:
                outputs = torch.where(batch[STAND_IN][..., None], outputs.roll(1, 0), outputs)
            features[trunk] = outputs.flatten(0, 1)
    return [features[trunk] for trunk in trunks]


class Policy(nn.Module, ABC):
    """An actor made of inputs, a trunk and a head. A subclass adds the head and its critics."""

    kind: ClassVar[str]  # as a checkpoint names it
    acts_as_its_base: ClassVar[bool] = False  # a subclass that sets this has its acting compiled too
    hidden_layers: ClassVar[str] = "MLP"  # what `hidden` gives the widths of, for a run's first lines
    carried_noise: ClassVar[tuple[str, ...]] = ()  # the names in `carried` that hold only exploration noise
    head: Any  # has `act`, as ActionHead does

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__()
        self.layout, self.settings = layout, settings
        self.all_inputs = make_inputs(layout, settings)
        self.inputs = nn.ModuleList(self.all_inputs)
        self.critic_only = critic_only_parts(layout, settings)
        self.actor_inputs = [source for source in self.all_inputs if source.part not in self.critic_only]
        self.actor = self.make_actor(settings)
        self.state_size = self.actor.span.stop
        self.task_scales = TaskScales(layout.tasks) if layout.tasks else None

    def make_actor(self, settings: ModelSettings) -> Trunk:
        return Trunk(self.actor_inputs, settings)

    @property
    def observed_inputs(self) -> list[Input]:
        """The actor's inputs that come from the env, and not from its own last action."""
        return [source for source in self.actor_inputs if not isinstance(source, LastActionInput)]

    @property
    def carried(self) -> Fields:
        """The shapes and dtypes of what the policy remembers between steps, apart from stacked frames.

        `act` finds these values in its rows, as zeros at an episode's start. It returns new ones as `state`.
        """
        return {"state": ((self.state_size,), "float32")} if self.state_size else {}

    @abstractmethod
    def value(self, rows: Tensors) -> Tensor:
        """The values [N] of rows [N, ...], in units of reward. With tasks, those are scaled rewards."""

    def env_value(self, rows: Tensors) -> Tensor:
        """The values [N] of rows [N, ...], in the units of each row's env."""
        values = self.value(rows)
        return self.task_scales.restore(values, rows[TASK]) if self.task_scales else values

    @classmethod
    def overrides(cls, method: str) -> bool:
        """Whether a user's subclass has overridden that method."""
        return not getattr(cls, method).__module__.startswith(("axiomrl.", "torch."))

    def use_bf16(self) -> None:
        """Has its encoders compute in bfloat16."""
        for module in self.modules():
            if isinstance(module, Trunk):
                module.bf16 = True

    def act(self, rows: Tensors, noise: torch.Generator | None = None, greedy: bool = False) -> Decision:
        """Decides on an action for each of the rows [N, ...], which also hold what is `carried`."""
        parts = self.prepare(rows)
        features, state = self.actor.step(parts, rows)
        action, log_prob = self.head.act(features, rows.get(MASK_KEY), noise, greedy)
        if state is not None:
            state = joined([state, *self.further_states(parts, rows)])
        return Decision(action, log_prob, state)

    def distribution(self, rows: Tensors) -> Distribution:
        """The distribution that `act` would sample from."""
        if self.overrides("act") and not (self.overrides("distribution") or torch.compiler.is_compiling()):
            own, of_head = (act(self, rows, None, True)[1] for act in (type(self).act, Policy.act))
            if not own.allclose(of_head, atol=1e-4):
                raise SettingsError(
                    f"{type(self).__name__}.act gives other log-probabilities than its head does; "
                    "give it a method `distribution` too"
                )
        return self.head.distribution(self.actor.step(self.prepare(rows), rows)[0], rows.get(MASK_KEY))

    def observe(self, batch: Tensors) -> None:
        """Updates the observation normalisers from a batch's valid rows."""
        for source in self.all_inputs:
            source.observe(batch, source.counted(batch))

    def prepare(self, rows: Tensors) -> Tensors:
        """The observation's parts as a trunk takes them."""
        if isinstance(rows, PickedRows):
            return PickedRows(self.prepare(rows.flat), rows.sequences, rows.places)
        return prepared(self.all_inputs, rows)

    def blank_rows(self, count: int) -> Tensors:
        """Returns dummy rows [count, ...] that the policy can act on."""
        rows = self.layout.empty_rows(count)
        if self.carried:
            fields = self.carried | {"episode_start": ((), "bool"), "final": ((), "bool")}
            rows |= {name: np.zeros((count, *shape), dtype) for name, (shape, dtype) in fields.items()}
        return {
            name: torch.from_numpy(values).to(next(self.parameters()).device) for name, values in rows.items()
        }

    def further_states(self, parts: Tensors, rows: Tensors) -> list[Any]:
        """The next states of any recurrent cores beside the actor's."""
        return []


class ActorCriticPolicy(Policy):
    """A distribution over actions, and a critic of states that may share the actor's trunk."""

    kind = "actor-critic"

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__(layout, settings)
        self.critic = (
            Trunk(self.all_inputs, settings.of_critic(), self.state_size)
            if settings.critic != "shared"
            else None
        )
        self.head = make_head(self.actor.size, layout, settings)
        self.value_head = initialized(nn.Linear((self.critic or self.actor).size, 1), gain=1)
        # A central critic also reads the actor's features, which learn much sooner for serving it.
        self.own_value_head = (
            initialized(nn.Linear(self.actor.size, 1), gain=1) if layout.global_parts else None
        )
        self.returns = ReturnNormalizer()
        self.state_size = (self.critic or self.actor).span.stop

    def value(self, rows: Tensors) -> Tensor:
        return self.returns.restore(self.normalized_value(self.prepare(rows), rows))

    def normalized_value(self, parts: Tensors, rows: Tensors) -> Tensor:
        """The values [N], in the units of `returns`."""
        value = self.value_head((self.critic or self.actor).step(parts, rows)[0])
        if self.own_value_head:
            value = value + self.own_value_head(self.actor.step(parts, rows)[0])
        return value.squeeze(-1)

    def value_parameters(self) -> list[Tensor]:
        """The parameters of the critic's last layer, bias first. PopArt rescales them as `returns` moves.

        A subclass whose values come from another layer must return that layer's parameters.
        """
        return last_layer_of(self.value_head) + (
            last_layer_of(self.own_value_head) if self.own_value_head else []
        )

    def log_prob(self, parts: Tensors, rows: Tensors, action: Tensor) -> Tensor:
        """The log-probabilities [N] of actions [N, size], for rows that need no core or are `PickedRows`."""
        outputs = self.head_outputs(self.actor(parts))
        return self.head.evaluate_actions(outputs, rows.get(MASK_KEY), action)[0]

    def head_outputs(self, features: Tensor, *further: nn.Linear) -> list[Tensor]:
        """What the head's `evaluate_actions` takes, and then the outputs [size, N] of any further layers."""
        if isinstance(self.head, UserHead):
            return [features, *(layer(features).t() for layer in further)]
        return list(project(features, [*self.head.layers, *further]))

    def forward(self, batch: Tensors) -> PolicyOutput:
        """Evaluates rows [T, B, ...]. With recurrence, they are trajectories from the state in row 0."""
        return self.with_features(batch)[0]

    def with_features(self, batch: Tensors) -> tuple[PolicyOutput, Tensor]:
        """Returns what `forward` does, and the features [T, B, size] that the actor's head is given."""
        rows = {name: batch[name].flatten(0, 1) for name in (*self.layout.fields, "action")}
        parts = self.prepare(rows)
        if self.critic:
            trunks = [self.actor, self.critic]
            if type(self.actor) is type(self.critic) is Trunk:  # a subclass may unroll in a way of its own
                features, critic_features = unroll_trunks(trunks, parts, batch)
            else:
                features, critic_features = (trunk.unroll(parts, batch) for trunk in trunks)
            outputs = self.head_outputs(features)
            (value,) = project(critic_features, [self.value_head])
            if self.own_value_head:
                value = value + self.own_value_head(features).t()
        else:
            features = self.actor.unroll(parts, batch)
            *outputs, value = self.head_outputs(features, self.value_head)
        log_prob, entropy = self.head.evaluate_actions(outputs, rows.get(MASK_KEY), rows["action"])
        shape = batch["final"].shape
        output = PolicyOutput(log_prob.reshape(shape), entropy.reshape(shape), value.reshape(shape))
        return output, features.unflatten(0, shape)

    def features(self, batch: Tensors) -> Tensor:
        """The features [T, B, size] of its actor, for rows [T, B, ...]."""
        parts = self.prepare({name: batch[name].flatten(0, 1) for name in self.layout.fields})
        return self.actor.unroll(parts, batch).unflatten(0, batch["final"].shape)

    def further_states(self, parts: Tensors, rows: Tensors) -> list[Any]:
        return [self.critic.step(parts, rows)[1]] if self.critic else []
