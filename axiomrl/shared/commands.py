"""What a run's callbacks ask of its envs and its learner, and the envs' answers."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np

from axiomrl.envs.making.attributes import get_attribute
from axiomrl.linux import memory_fence
from axiomrl.shared.memory import SharedBlock

CAPACITY = 1_000_000


@dataclass(frozen=True)
class Commands:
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


class Mailbox:
    """Its stamp is odd while it is being written."""

    def __init__(self) -> None:
        self._block = SharedBlock({"stamp": ((1,), "int64"), "content": ((CAPACITY,), "uint8")})

    def put(self, value: Any) -> None:
        """Replaces its value. Raises ValueError if that is too large."""
        content = cloudpickle.dumps(value)
        if len(content) > CAPACITY:
            raise ValueError(f"that would take {len(content):,} bytes, and {CAPACITY:,} is the most")
        self._block["stamp"][0] += 1
        memory_fence()
        self._block["content"][: len(content)] = np.frombuffer(content, np.uint8)
        memory_fence()
        self._block["stamp"][0] += 1

    def news(self, seen: int) -> tuple[int, Any] | None:
        """The stamp and the value, if there is a whole one with another stamp than `seen`."""
        stamp = self._block["stamp"].item()
        if stamp == seen or stamp % 2:
            return None
        memory_fence()
        content = self._block["content"].tobytes()
        memory_fence()
        return (stamp, pickle.loads(content)) if self._block["stamp"].item() == stamp else None


class CommandBox(Mailbox):
    """Holds `Commands`. `answers` holds the number of a question, and the attributes or their errors."""

    def __init__(self) -> None:
        super().__init__()
        self.answers = Mailbox()
        self.attend: Callable[[], object] | None = None  # has the envs answer, where they are in this process


class CommandReader:
    """One reader's view of a box, which a sampler outside of a run does not have."""

    def __init__(self, box: CommandBox | None) -> None:
        self._box, self._stamp, self._commands = box, 0, Commands()
        self.applied = 0  # the number of the newest attribute that `fresh_attributes` has given
        self._answered = 0

    @property
    def commands(self) -> Commands:
        """The latest."""
        if self._box and (news := self._box.news(self._stamp)):
            self._stamp, self._commands = news
        return self._commands

    def fresh_attributes(self) -> dict[str, Any]:
        """Those that were set since the last call."""
        attributes = self.commands.attributes
        fresh = {name: value for name, (number, value) in attributes.items() if number > self.applied}
        self.applied = self._commands.newest if fresh else self.applied
        return fresh

    def answer(self, env: Any, anyway: bool = False) -> None:
        """Reads that env, if the commands that were last looked at have a new question."""
        if not self._box or not (
            self._commands.question > self._answered or (anyway and self._commands.asked)
        ):
            return
        self._answered, values = self._commands.question, {}
        for name in self._commands.asked:
            try:
                values[name] = get_attribute(env, name)
            except Exception as error:
                values[name] = AttributeError(str(error))
        try:
            self._box.answers.put((self._answered, values))
        except Exception as error:
            refusal = AttributeError(f"it cannot be sent from the env's process: {error}")
            self._box.answers.put((self._answered, dict.fromkeys(values, refusal)))
