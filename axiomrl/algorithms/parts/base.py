"""What a run asks of any algorithm, and how it finds one."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

from axiomrl.config.imports import import_object
from axiomrl.config.settings import Config
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.layout import Layout
from axiomrl.errors import SettingsError
from axiomrl.models.policy import ActorCriticPolicy, Policy, Tensors

Source = Literal["rollouts", "replay", "dataset"]


class Algorithm(ABC):
    preset: ClassVar[str] = "appo"  # the algorithm whose part of a preset applies
    learns_from: ClassVar[Source] = "rollouts"
    synchronous: ClassVar[bool] = False  # whether every batch must come from the current policy
    requires: ClassVar[dict[str, Any]] = {}  # settings that it cannot do without
    network: ClassVar[type[Policy]] = ActorCriticPolicy

    def __init__(self, policy: Any, settings: Config) -> None:
        self.policy, self.settings = policy, settings
        self.device = next(policy.parameters()).device

    @classmethod
    def refusal(cls, layout: Layout, settings: Config) -> str:
        """Why it cannot train such a policy, in words that follow its name; empty if it can."""
        return ""

    @property
    @abstractmethod
    def gradient_steps(self) -> int: ...

    @abstractmethod
    def update(self, batch: Tensors, progress: float, should_stop: Callable[[], bool] = bool) -> Tensors:
        """Learns from trajectories [T + 1, B, ...], at this share of the run.

        Returns scalar statistics; `skipped_steps` counts the gradient steps that were left out as not finite.
        """

    def review(self, statistics: dict[str, float]) -> None:  # noqa: B027
        """Is shown an update's statistics once they have reached the host."""

    def retuned(self, **settings: Any) -> Self:
        """One that trains the same policy with other settings, and has yet to be given a state."""
        return type(self)(self.policy, self.settings.replace(**settings))

    def state_dict(self) -> dict[str, Any]:
        return {"kind": self.policy.kind, "policy": self.policy.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])


def find_algorithm(name: str) -> type[Algorithm]:
    found = import_object(
        f"axiomrl.algorithms.{name}:{name.upper()}" if name in BUILT_IN_ALGORITHMS else name
    )
    if not (isinstance(found, type) and issubclass(found, Algorithm)) or inspect.isabstract(found):
        raise SettingsError(
            f"--algo {name} must subclass axiomrl.algorithms.ActorCritic, with targets and an objective, "
            "or OffPolicy or Offline, with a learn method"
        )
    return found
