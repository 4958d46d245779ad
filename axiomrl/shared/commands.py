"""What a run's callbacks ask of its envs and its learner, and the envs' answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from axiomrl.envs.making.attributes import describe_missing, get_attribute, has_attribute
from axiomrl.shared.weights import Mailbox


@dataclass(frozen=True)
class Commands:
    """All that has been asked so far."""

    attributes: dict[str, tuple[int, Any]] = field(default_factory=dict)  # name: (its number, from 1; value)
    settings: dict[str, float] = field(default_factory=dict)
    task_weights: dict[str, float] = field(default_factory=dict)  # of every task, if the run has any
    follows_updates: bool = False  # whether any callback counts steps or episodes
    asked: tuple[str, ...] = ()  # attributes to read
    question: int = 0  # goes up when they are to be read again

    @property
    def newest(self) -> int:
        """The number of the attribute that was set last, or 0."""
        return max((number for number, _ in self.attributes.values()), default=0)


NO_COMMANDS = Commands()


class CommandBox:
    """Carries `Commands` from the runner, and the first env's answers back."""

    def __init__(self) -> None:
        self.mailbox = Mailbox()
        self.answers = Mailbox()  # the number of a question, and the attributes or their errors
        self.missing = Mailbox()  # why, for each attribute that was set and that the env does not have
        self.attend: Callable[[], object] | None = None  # has the envs answer, where they are in this process

    @property
    def commands(self) -> Commands:
        return self.mailbox.get() or NO_COMMANDS

    def change(self, **changes: Any) -> None:
        """Replaces those fields of the commands."""
        self.mailbox.put(replace(self.commands, **changes))


class CommandReader:
    """One reader's view of a box, which a sampler outside of a run does not have."""

    def __init__(self, box: CommandBox | None) -> None:
        self._box = box
        self.applied = 0  # the number of the newest attribute that `fresh_attributes` has given
        self._seen = NO_COMMANDS  # as `fresh_attributes` last found them
        self._answered = 0
        self._task_weights: dict[str, float] = {}  # as `fresh_task_weights` last gave them
        self._found: set[str] = set()  # the attributes that have been looked for

    @property
    def commands(self) -> Commands:
        return self._box.commands if self._box else NO_COMMANDS

    def fresh_attributes(self) -> dict[str, Any]:
        """Returns the attributes that were set since the last call."""
        self._seen = self.commands
        attributes = self._seen.attributes
        fresh = {name: value for name, (number, value) in attributes.items() if number > self.applied}
        self.applied = self._seen.newest if fresh else self.applied
        return fresh

    def fresh_task_weights(self) -> dict[str, float]:
        """The weights that came with the attributes that were last taken, if those differ from before."""
        before, self._task_weights = self._task_weights, self._seen.task_weights
        return {} if self._task_weights == before else self._task_weights

    def answer(self, env_for: Callable[[str], Any], anyway: bool = False) -> None:
        """Reads each attribute from its env, if a new question came with the attributes that were last taken.

        It also says which of those attributes the env does not have.
        """
        if self._box and (new := self._seen.attributes.keys() - self._found):
            self._found |= new
            lacking = [name for name in new if not has_attribute(env_for(name), name)]
            if missing := {name: describe_missing(env_for(name), name) for name in lacking}:
                self._box.missing.put((self._box.missing.get() or {}) | missing)
        question, asked = self._seen.question, self._seen.asked
        if not self._box or not (question > self._answered or (anyway and asked)):
            return
        self._answered = question
        values = {}
        for name in asked:
            try:
                values[name] = get_attribute(env_for(name), name)
            except Exception as error:
                values[name] = AttributeError(str(error))
        try:
            self._box.answers.put((question, values))
        except Exception as error:
            refusal = AttributeError(f"it cannot be sent from the env's process: {error}")
            self._box.answers.put((question, dict.fromkeys(values, refusal)))
