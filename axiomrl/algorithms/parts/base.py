"""What a run asks of any algorithm, what any algorithm may own, and how a run finds one."""

import inspect
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Literal, Self, TypeVar

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.config.settings import Config
from axiomrl.config.steerable import scheduled_values
from axiomrl.device.graphs import CHECKED_REPLAYS, Graphed
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.errors import SettingsError
from axiomrl.models.policy import ActorCriticPolicy, Decision, Policy, Tensors
from axiomrl.models.weights import load_weights
from axiomrl.usercode.importing import import_algorithm

Source = Literal["rollouts", "replay", "dataset"]
OPTIONAL = ("curiosity", "hindsight", "teacher")  # which only some algorithms take
OF_AN_ACTOR_CRITIC = frozenset({"clip", "entropy_weight", "value_weight", "kl_stop"})
OF_EPSILON = frozenset({"exploration_share", "final_exploration"})
READ_BY_THE_HOST = {"lr", "kl_target", "replay_ratio", "final_exploration", "hindsight_share"}
Module = TypeVar("Module", bound=nn.Module)


class Algorithm(ABC):
    """Trains one policy. It declares its own settings as `Setting` attributes.

    A subclass outside this package runs as a CUDA graph only if it sets `capturable = True` itself.
    """

    preset: ClassVar[str | tuple[str, ...]] = "appo"  # the algorithms whose parts of a preset apply, in turn
    learns_from: ClassVar[Source] = "rollouts"
    synchronous: ClassVar[bool] = False  # whether every batch must come from the current policy
    requires: ClassVar[dict[str, Any]] = {}  # settings that it cannot do without
    takes: ClassVar[frozenset[str]] = frozenset()  # of the OPTIONAL settings
    unread: ClassVar[frozenset[str]] = frozenset()  # settings that have no effect on it
    compiles: ClassVar[bool] = False  # whether `--compile` applies
    network: ClassVar[type[Policy]] = ActorCriticPolicy

    def __init__(self, policy: Any, settings: Config) -> None:
        self.policy, self._given = policy, settings
        self.device = next(policy.parameters()).device
        self.settings = _at_the_start(settings)
        self._steered: Tensors = {}  # settings that a graph or compiled code must read afresh each time
        self._optimizers: list[Optimizer] = []
        self._private = nn.ModuleList()  # networks that the policy does not hold
        self._followed: list[Tensor] = []
        self._following: list[Tensor] = []
        self._measured: dict[str, list[Tensor]] = defaultdict(list)

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        """Why it cannot train such a policy, in words that follow its name; empty if it can."""
        return ""

    @classmethod
    def unread_under(cls, settings: Config) -> dict[tuple[str, ...], str]:
        """Beside `unread`: the names of settings that these others leave with no effect, and why."""
        return {}

    @classmethod
    def extra_fields(cls, policy: Any, rows: Tensors, decision: Decision) -> Tensors:
        """What else to store with rows [N, ...] as the policy acts on them: tensors [N, ...], by name.

        It runs in inference, with the weights that act. Each is stored as float32, and comes back in the
        batch under its name, or from replay among a minibatch's `rows`.
        """
        return {}

    @classmethod
    def has_extra_fields(cls) -> bool:
        """Whether it overrides `extra_fields`."""
        return inspect.getattr_static(cls, "extra_fields") is not vars(Algorithm)["extra_fields"]

    @classmethod
    def extra_field_shapes(cls, policy: Policy) -> Fields:
        """Those of one row of `extra_fields`, found by acting once on blank rows."""
        if not cls.has_extra_fields():
            return {}
        trial, rows = deepcopy(policy).eval(), policy.blank_rows(2)
        with torch.no_grad(), torch.random.fork_rng([]):
            found = cls.extra_fields(trial, rows, trial.act(rows, greedy=True))
        for name, values in found.items():
            if values.shape[:1] != (2,):
                raise SettingsError(f"the extra field {name!r} must have one entry for each row")
        return {name: (tuple(values.shape[1:]), "float32") for name, values in found.items()}

    @property
    @abstractmethod
    def gradient_steps(self) -> int:
        """How many it has made, over the whole run."""

    @abstractmethod
    def update(self, batch: Any, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        """Learns from trajectories [T + 1, B, ...], at this share of the run.

        Returns scalar statistics; `skipped_steps` counts the gradient steps that were left out as not finite.
        """

    def review(self, statistics: dict[str, float]) -> None:  # noqa: B027
        """Is shown an update's statistics once they have reached the host."""

    def own(self, module: Module) -> Module:
        """Moves a network that is no part of the policy to the device, and keeps it in checkpoints."""
        self._private.append(module.to(self.device))
        return module

    def optimizer_of(self, *modules: nn.Module, momentum: float = 0.9) -> Optimizer:
        """Returns an Adam optimizer for these modules, which is checkpointed and follows `--lr-schedule`.

        From replay, the first one that is made is the one whose steps are reported as `gradient_steps`.
        `momentum` is Adam's first beta.
        """
        self._optimizers.append(Optimizer(nn.ModuleList(modules), self.settings, momentum))
        return self._optimizers[-1]

    def target_of(self, module: Module) -> Module:
        """Returns a target network: a checkpointed copy, which `move_targets` moves towards the module."""
        target = self.own(deepcopy(module).requires_grad_(False))
        self._followed += module.parameters()
        self._following += target.parameters()
        return target

    @torch.no_grad()
    def move_targets(self) -> None:
        """Makes one step of Polyak averaging for every target network, with `--target-rate` as tau."""
        rate: Any = self.settings.target_rate
        torch._foreach_lerp_(
            self._following,
            self._followed,
            [rate] * len(self._followed) if isinstance(rate, Tensor) else rate,
        )

    def descend(self, optimizer: Optimizer, loss: Tensor, **statistics: Tensor) -> None:
        """Makes one gradient step on a scalar loss. The means of the statistics are reported by name."""
        self._measured["gradient_norm"].append(optimizer.step(loss))
        for name, value in statistics.items():
            self._measured[name].append(value.detach())

    def steer(self, values: dict[str, float]) -> None:
        """Changes settings between two updates. In `settings`, those that the device reads become tensors."""
        on_device = {name: value for name, value in values.items() if name not in READ_BY_THE_HOST}
        if new := on_device.keys() - self._steered.keys():
            self._steered |= {name: torch.zeros((), device=self.device) for name in sorted(new)}
            self._forget_recordings()
        for name, value in on_device.items():
            self._steered[name].fill_(value)
        self._use_settings(self.settings.model_copy(update=values | self._steered))

    def _use_settings(self, settings: Config) -> None:
        self.settings = settings
        for optimizer in self._optimizers:
            optimizer.settings = settings

    def _forget_recordings(self) -> None:
        """Drops its graphs, which hold the settings as they were."""
        for each in vars(self).values():
            if isinstance(each, Graphed):
                each.forget()

    def retuned(self, **settings: Any) -> Self:
        """One that trains the same policy with other settings, and has yet to be given a state."""
        self._forget_recordings()  # now, since this one is in cycles that the collector may take long to find
        return type(self)(self.policy, self._given.replace(**settings))

    def state_dict(self) -> dict[str, Any]:
        """All that a checkpoint keeps of it."""
        return {
            "kind": self.policy.kind,
            "policy": self.policy.state_dict(),
            "private": self._private.state_dict(),
            "optimizers": [each.state_dict() for each in self._optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undoes `state_dict`, in place. Format 3 stored an on-policy algorithm with no `optimizers`."""
        load_weights(self.policy, state["policy"])
        load_weights(self._private, state["private"])
        for optimizer, saved in zip(self._optimizers, state.get("optimizers", []), strict=True):
            optimizer.load_state_dict(saved)

    def _graphed(
        self,
        function: Callable[..., Any],
        what: str,
        optimizers: list[Optimizer],
        changes: list[Tensor],
        code: list[object],
        replays: int = CHECKED_REPLAYS,
    ) -> Graphed:
        """For a function that may change the networks, those optimisers and the tensors in `changes`."""
        networks = [*self.policy.state_dict().values(), *self._private.state_dict().values()]
        state = [*networks, *(tensor for each in optimizers for tensor in each.tensors), *changes]
        # Learners that captured at different moments would wait for each other for ever.
        required = self.settings.cuda_graphs if self.settings.learners == 1 else False
        return Graphed(function, what, self.device, required, code, state, optimizers, replays)

    def _take_measured(self) -> Tensors:
        """What `descend` has noted since the last call, step by step."""
        measured = {name: torch.stack(values) for name, values in self._measured.items()}
        self._measured.clear()
        return measured


def _at_the_start(settings: Config) -> Config:
    """With a plain number for each schedule. One for lr takes the place of the linear fall."""
    values: dict[str, Any] = scheduled_values(settings, 0)
    if "lr" in values and settings.lr_schedule == "linear":
        values["lr_schedule"] = "constant"
    return settings.model_copy(update=values) if values else settings


def find_algorithm(name: str) -> type[Algorithm]:
    """The class that `--algo` names."""
    found = import_algorithm(name)
    if not (isinstance(found, type) and issubclass(found, Algorithm)) or inspect.isabstract(found):
        raise SettingsError(
            f"--algo {name} must subclass axiomrl.algorithms.ActorCritic, with targets and an objective, "
            "or OffPolicy or Offline, with a learn method"
        )
    return found
