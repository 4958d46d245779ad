"""What a run's callbacks ask of its envs and its learner, and the envs' answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from axiomrl.envs.attributes import get_attribute
from axiomrl.shared.mailbox import Mailbox


@dataclass(frozen=True)
class Orders:
    """All that has been asked so far."""

    attributes: dict[str, tuple[int, Any]] = field(default_factory=dict)  # name: (its number, from 1; value)
    settings: dict[str, float] = field(default_factory=dict)
    follows_updates: bool = False  # whether any callback counts steps or episodes
    asked: tuple[str, ...] = ()  # attributes to read
    question: int = 0  # goes up when they are to be read again

    @property
    def newest(self) -> int:
        """The number of the attribute that was set last, or 0."""
        return max((number for number, _ in self.attributes.values()), default=0)


class OrderBox(Mailbox):
    """Holds `Orders`. `answers` holds the number of a question, and the attributes or their errors."""

    def __init__(self) -> None:
        super().__init__()
        self.answers = Mailbox()
        self.attend: Callable[[], object] | None = None  # has the envs answer, where they are in this process


class OrderReader:
    """One reader's view of a box, which a sampler outside of a run does not have."""

    def __init__(self, box: OrderBox | None) -> None:
        self._box, self._stamp, self._orders = box, 0, Orders()
        self.applied = 0  # the number of the newest attribute that `fresh_attributes` has given
        self._answered = 0

    @property
    def orders(self) -> Orders:
        """The latest."""
        if self._box and (news := self._box.news(self._stamp)):
            self._stamp, self._orders = news
        return self._orders

    def fresh_attributes(self) -> dict[str, Any]:
        """Those that were set since the last call."""
        attributes = self.orders.attributes
        fresh = {name: value for name, (number, value) in attributes.items() if number > self.applied}
        self.applied = self._orders.newest if fresh else self.applied
        return fresh

    def answer(self, env: Any, anyway: bool = False) -> None:
        """Reads that env, if the orders that were last looked at have a new question."""
        if not self._box or not (self._orders.question > self._answered or (anyway and self._orders.asked)):
            return
        self._answered, values = self._orders.question, {}
        for name in self._orders.asked:
            try:
                values[name] = get_attribute(env, name)
            except Exception as error:
                values[name] = AttributeError(str(error))
        try:
            self._box.answers.put((self._answered, values))
        except Exception as error:
            refusal = AttributeError(f"it cannot be sent from the env's process: {error}")
            self._box.answers.put((self._answered, dict.fromkeys(values, refusal)))
