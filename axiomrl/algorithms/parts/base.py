"""The base class of all algorithms, and the lookup of the class that `--algo` names."""

import inspect
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Literal, Self, TypeVar

import torch
from torch import Tensor, nn

from axiomrl.algorithms.parts.optimizer import Optimizer
from axiomrl.config.own_settings import Uses, import_algorithm, used_settings
from axiomrl.config.settings import Config, fields_of, having
from axiomrl.config.steerable import scheduled_values
from axiomrl.config.traits import Trait
from axiomrl.device.compiled import Compiled
from axiomrl.device.graphs import CHECKED_REPLAYS, Graphed, not_opted_in
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.errors import SettingsError, nearest
from axiomrl.models.policy import ActorCriticPolicy, Decision, Policy, Tensors
from axiomrl.models.weights import load_weights
from axiomrl.replay.store import Replay

Source = Literal["rollouts", "replay", "dataset"]
READ_BY_HOST = frozenset(having(Trait.READ_BY_HOST))
PAYING_STEPS = 1000  # compiling the update pays for itself after about this many gradient steps
Module = TypeVar("Module", bound=nn.Module)


def never() -> bool:
    """The `should_stop` of an update that runs to its end."""
    return False


class Algorithm(ABC):
    """Trains one policy. It declares new settings as `Setting` attributes, and built-in ones in `uses`.

    A subclass outside this package is graphed or compiled only if it sets `capturable = True` itself.
    """

    preset: ClassVar[str | tuple[str, ...]] = "appo"  # the sections of a preset's `by_algo` that apply
    learns_from: ClassVar[Source] = "rollouts"
    synchronous: ClassVar[bool] = False  # whether every batch must come from the current policy
    measures_kl: ClassVar[bool] = False  # whether it has a divergence for `--lr-schedule kl` to steer by
    has_advantages: ClassVar[bool] = False  # whether it adds a batch's side advantages to its own
    uses: ClassVar[Uses] = Uses()
    network: ClassVar[type[Policy]] = ActorCriticPolicy
    dataset: Replay | None = None  # the run sets this for --dataset or --imitate

    def __init__(self, policy: Any, settings: Config) -> None:
        self.policy = policy
        self._given = settings
        self.device = next(policy.parameters()).device
        self.settings = _at_the_start(settings)
        self._steered: Tensors = {}  # settings that a graph or compiled code must read afresh each time
        self._optimizers: list[Optimizer] = []
        self._private = nn.ModuleList()  # networks that the policy does not hold
        self._followed: list[Tensor] = []
        self._following: list[Tensor] = []
        self._measured: dict[str, list[Tensor]] = defaultdict(list)
        self._compiles = False

    @classmethod
    def network_for(cls, layout: Layout) -> type[Policy]:
        """Returns the class of its policy for an env with these spaces."""
        return cls.network

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        """Says why it cannot train on these spaces and settings, as in "needs Box actions", or returns ""."""
        return ""

    @classmethod
    def extra_fields(cls, policy: Any, rows: Tensors, decision: Decision) -> Tensors:
        """Returns further tensors [N, ...] to store with the rows [N, ...] that the policy has acted on.

        This runs in inference, with the weights that act. Each tensor is stored as float32. It comes back
        under its name in the batch, or in the `rows` of a minibatch from replay.
        """
        return {}

    @classmethod
    def has_extra_fields(cls) -> bool:
        return inspect.getattr_static(cls, "extra_fields") is not vars(Algorithm)["extra_fields"]

    @classmethod
    def extra_field_shapes(cls, policy: Policy) -> Fields:
        """The shapes of one row of `extra_fields`, found by acting once on blank rows."""
        if not cls.has_extra_fields():
            return {}
        trial = deepcopy(policy).eval()
        rows = policy.blank_rows(2)
        with torch.no_grad(), torch.random.fork_rng([]):
            found = cls.extra_fields(trial, rows, trial.act(rows, greedy=True))
        for name, values in found.items():
            if values.shape[:1] != (2,):
                raise SettingsError(f"the extra field {name!r} must have one entry for each row")
        return {name: (tuple(values.shape[1:]), "float32") for name, values in found.items()}

    @property
    @abstractmethod
    def gradient_steps(self) -> int:
        """The gradient steps of the whole run so far."""

    @abstractmethod
    def update(self, batch: Any, progress: float, should_stop: Callable[[], bool] = never) -> Tensors:
        """Learns from trajectories [T + 1, B, ...]. `progress` goes from 0 to 1 over the run.

        Returns scalar statistics; `skipped_steps` counts the gradient steps that were left out as not finite.
        """

    def review(self, statistics: dict[str, float]) -> None:  # noqa: B027
        """Is called after each update with its statistics, as plain numbers."""

    def take_env_attributes(self, attributes: dict[str, tuple[int, Any]], version: int) -> None:  # noqa: B027
        """Is told before each update what callbacks have set on the envs, as (serial number, value)."""

    def own(self, module: Module) -> Module:
        """Moves a network that is no part of the policy to the device, and keeps it in checkpoints."""
        self._private.append(module.to(self.device))
        return module

    def optimizer_of(self, *modules: nn.Module, momentum: float = 0.9) -> Optimizer:
        """Returns an Adam optimizer for these modules, which is checkpointed and follows `--lr-schedule`.

        An algorithm that learns from replay reports its first optimizer's steps as `gradient_steps`.
        `momentum` is Adam's first beta.
        """
        self._optimizers.append(Optimizer(nn.ModuleList(modules), self.settings, momentum))
        return self._optimizers[-1]

    def optimized_weights(self) -> set[Tensor]:
        """The parameters that were given to `optimizer_of`."""
        return {weight for optimizer in self._optimizers for weight in optimizer.parameters}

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
        rates = [rate] * len(self._followed) if isinstance(rate, Tensor) else rate
        torch._foreach_lerp_(self._following, self._followed, rates)

    def descend(self, optimizer: Optimizer, loss: Tensor, **statistics: Tensor) -> None:
        """Makes one gradient step on a scalar loss. The means of the statistics are reported by name."""
        self._measured["gradient_norm"].append(optimizer.step(loss))
        self.measure(**statistics)

    def measure(self, **statistics: Tensor) -> None:
        """Logs scalars. The metrics show their means under these names."""
        for name, value in statistics.items():
            self._measured[name].append(value.detach())

    def steer(self, values: dict[str, float]) -> None:
        """Changes settings between two updates. A setting that a CUDA graph reads becomes a tensor."""
        on_device = {name: value for name, value in values.items() if name not in READ_BY_HOST}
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
        """Drops its CUDA graphs, which captured the old settings."""
        for attribute in vars(self).values():
            if isinstance(attribute, Graphed):
                attribute.forget()

    def retuned(self, **settings: Any) -> Self:
        """Returns a new algorithm for the same policy, with other settings. The caller loads its state."""
        self._forget_recordings()  # frees their memory now, without waiting for the garbage collector
        successor = type(self)(self.policy, self._given.replace(**settings))
        successor.dataset = self.dataset
        return successor

    def state_dict(self) -> dict[str, Any]:
        return {
            "kind": self.policy.kind,
            "policy": self.policy.state_dict(),
            "private": self._private.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_weights(self.policy, state["policy"])
        load_weights(self._private, state["private"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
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
        """Graphs a function that may change the networks, those optimisers and the tensors in `changes`."""
        state = self._state(optimizers) + changes
        # Learners that captured at different moments would wait for each other for ever.
        required = self.settings.cuda_graphs if self.settings.learners == 1 else False
        return Graphed(function, what, self.device, required, code, state, optimizers, replays)

    def _compiled(
        self,
        function: Callable[..., Any],
        optimizers: list[Optimizer],
        changes: list[Tensor],
        code: list[object],
    ) -> Compiled:
        """Like `_graphed`, for a part of a gradient step on a CPU. Use it only if `_compiles` is true."""
        state = self._state(optimizers) + changes
        required = self.settings.compile
        # Checked once, since the next step may be at another phase of its cycle.
        return Compiled(function, "the update", self.device, required, code, state, optimizers, replays=1)

    def _decide_on_compiling(self, progress: float, code: list[object]) -> None:
        """Sets `_compiles` once the run is on course for enough gradient steps to pay for compiling.

        A deterministic run counts only its steps so far, so `--total-steps` cannot change its rounding.
        """
        settings = self.settings
        if (
            self._compiles
            or self.device.type != "cpu"
            or settings.compile is False
            or compile_obstacles(settings)
        ):
            return
        is_long = 0 < PAYING_STEPS * (1 if settings.deterministic else progress) <= self.gradient_steps
        # Convolutions are left to torch, and are nearly all of such a network's work.
        gains = is_long and not self.policy.layout.has_images and not any(map(not_opted_in, code))
        self._compiles = bool(settings.compile) or gains

    def _state(self, optimizers: list[Optimizer]) -> list[Tensor]:
        networks = [*self.policy.state_dict().values(), *self._private.state_dict().values()]
        return [*networks, *(tensor for optimizer in optimizers for tensor in optimizer.tensors)]

    def _take_measured(self) -> Tensors:
        """Returns the statistics that `descend` has noted since the last call, step by step."""
        measured = {name: torch.stack(values) for name, values in self._measured.items()}
        self._measured.clear()
        return measured


def compile_obstacles(settings: Config) -> list[str]:
    """The flags that rule compiling an update out. A population would compile each new member again."""
    flags = {
        "--learners": settings.learners > 1,
        "--population": settings.population > 1,
        "--precision bf16": settings.precision == "bf16",
    }
    return [flag for flag, is_obstacle in flags.items() if is_obstacle]


def _at_the_start(settings: Config) -> Config:
    """Gives each scheduled setting its first value. A schedule for lr replaces the linear decay."""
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
    for setting in used_settings(found).keys() - fields_of(name).keys():
        hint = nearest(setting, list(fields_of(name)))
        raise SettingsError(f"--algo {name} uses {setting!r}, which is no setting{hint}")
    return found
