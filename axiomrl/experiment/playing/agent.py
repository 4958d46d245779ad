"""A trained policy, for use outside of training."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch

from axiomrl.algorithms.addons.teachers import IS_LABELLING
from axiomrl.config.code_paths import named_code
from axiomrl.config.settings import Config
from axiomrl.config.tasks import task_number
from axiomrl.envs.spaces.nests import as_numpy
from axiomrl.errors import SettingsError
from axiomrl.experiment.playing.given_rows import Given, last_rewards, read_observation, with_mask, with_task
from axiomrl.models.action_values import POLICIES
from axiomrl.models.carry import Memory, carry_fields, recall
from axiomrl.models.export.decoder import DistributionDecoder
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.weights import load_weights
from axiomrl.runtime.job import new_policy
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint
from axiomrl.storage.hub import as_typed
from axiomrl.storage.summary import Run
from axiomrl.storage.trust import admit, settings_of_policies


def load(
    run: Run | str | os.PathLike[str],
    best: bool = False,
    policy: str | None = None,
    member: int | None = None,
    no_code: bool = False,
    trust_code: bool = False,
    task: str | None = None,
) -> "Agent":
    """Returns a trained policy as an Agent. It needs no env and no GPU.

    Args:
        run: A Run, its folder, a checkpoint file, or hf://NAME.
        best: Take the best checkpoint, and not the latest.
        policy: Where there are several, the name of one, or of an agent that it plays.
        member: Of a population, in place of its best.
        no_code: Refuse a run with an encoder or a policy of its own, even if you made the run.
        trust_code: Run that code, although somebody else made the run.
        task: The one of the run's `tasks` that the agent plays, where a call names none.
    """
    run = as_typed(run)
    checkpoint = open_checkpoint(run, best)
    asked = Config(no_code=no_code, trust_code=trust_code)
    checkpoint = admit(checkpoint, asked, run, settings_of_policies(checkpoint)).of_member(member)
    return Agent(trained_policy(checkpoint, checkpoint.policy_map.role_named(policy)), task)


def trained_policy(checkpoint: Checkpoint, index: int = 0) -> Policy:
    state = checkpoint.algorithms[index]
    # With one of our networks, a user's algorithm need not be there to be imported.
    network, code = POLICIES.get(state["kind"]), None
    if checkpoint.copies:  # and otherwise it is of the start that is under way
        named = named_code(checkpoint.config)
        own = {name: named[name] for name in settings_of_policies(checkpoint) if name in named}
        code = checkpoint.stored_code.network(own)
    policy = new_policy(network, checkpoint.policy_map.layouts[index], checkpoint.config, code=code)
    try:
        load_weights(policy, state["policy"])
    except RuntimeError as error:
        first = str(error).splitlines()[:2][-1].strip()
        raise SettingsError(
            f"the run's weights do not fit the network that its code builds now: {first}"
        ) from None
    return policy.eval().requires_grad_(False)


class Normal(NamedTuple):
    """A Gaussian in the env's units. Its samples are clipped to the bounds, or by sac squashed into them."""

    mean: np.ndarray
    std: np.ndarray


class Agent:
    """A trained policy that takes the env's raw observations. Made by `load`.

    Each method takes one observation, or a batch as a vector env gives it, and answers in kind. With `rnn`,
    `history` or `last_action` it remembers each row's episode: `act` moves that memory on, and `reset` clears
    it. With `last_action`, each method also needs the `reward` that came with the observation, unless that
    begins an episode. With `observe_task`, each needs the `task`, unless `load` was given one.
    """

    def __init__(self, policy: Policy, task: str | None = None) -> None:
        if task is not None:
            task_number(policy.layout.tasks, task)
        self._task = task
        self._policy = policy
        self._layout = policy.layout
        self._memory: Memory | None = None
        self._begins = torch.ones(0, dtype=torch.bool)  # for each row: its next observation begins an episode

    @property
    def policy(self) -> Policy:
        """The torch module, on the CPU and with gradients off. Its `actor.encoder` gives the features."""
        return self._policy

    def reset(self, done: Any = None) -> None:
        """Starts a new episode in every row, or in those where `done`, with a flag for each, is true."""
        if done is None:
            self._memory = None
        elif self._memory and self._memory.arrays:
            if len(flags := np.ravel(as_numpy(done))) != (rows := len(self._begins)):
                raise ValueError(f"done must have a flag for each of the {rows} rows, not {len(flags)}")
            self._begins |= torch.from_numpy(flags != 0)

    def act(
        self,
        observation: Any,
        mask: Any = None,
        stochastic: bool = False,
        *,
        reward: Any = None,
        task: Any = None,
    ) -> Any:
        """Returns an action of the env's space, or for a batch one of the batched space.

        Args:
            observation: As the env gives it. Parts that only the critic sees may be absent.
            mask: A flag for each option, 1 where it is legal. By default the observation's own.
            stochastic: Draw the action, and do not take the likeliest.
            reward: Of the step that gave this observation. Only a policy with `last_action` reads it.
            task: The name of the task, or a list with one for each row. By default the one given to `load`.
        """
        given = with_mask(self._read(observation, task), observation, mask)
        remembers = self._policy.state_size or self._layout.history > 1 or self._layout.last_action
        if remembers and IS_LABELLING.get():
            raise SettingsError(
                "a function that teaches sees the steps of many episodes in no order, so this agent would "
                "lose its memory; give its run as --teacher, with --teacher-keys if its keys differ"
            )
        self._memory, rows = self._memory_for(given, reward)
        with torch.no_grad():
            action = self._memory.step(lambda rows: self._policy.act(rows, greedy=not stochastic), rows)[0]
        self._begins = torch.zeros(given.rows, dtype=torch.bool)
        actions, chosen = self._layout.actions, action.numpy()
        return actions.batched(chosen) if given.is_batch else actions.one_by_one(chosen)[0]

    def probabilities(
        self, observation: Any, mask: Any = None, *, reward: Any = None, task: Any = None
    ) -> Any:
        """What `act` samples from, nested as the action space is. With memory, ask before `act`.

        Choices give an array whose last axis has their options, and a Box gives a `Normal`.
        """
        given = with_mask(self._read(observation, task), observation, mask)
        distribution = self._policy.distribution(self._recalled(given, reward))
        parts = [
            [values.detach().numpy()[slice(None) if given.is_batch else 0] for values in part]
            for part in DistributionDecoder(self._layout.actions)(distribution)
        ]
        return self._layout.actions.nested([Normal(*part) if len(part) == 2 else part[0] for part in parts])

    def value(
        self, observation: Any, global_state: Any = None, *, reward: Any = None, task: Any = None
    ) -> Any:
        """The discounted return that the critic expects. With memory, ask before `act`.

        A central critic also needs the env's `state()`, or else each agent's observation by its name.
        With tasks, the value is in the units of one, so it needs a `task` too.
        """
        given = self._read(observation, task, True, global_state)
        values = self._policy.env_value(self._recalled(given, reward)).detach()
        return values.numpy() if given.is_batch else values.item()

    def _read(
        self, observation: Any, task: Any, needs_critic: bool = False, global_state: Any = None
    ) -> Given:
        given = read_observation(self._policy, observation, needs_critic, global_state)
        is_needed = needs_critic or self._policy.settings.observe_task
        return with_task(given, self._task if task is None else task, is_needed)

    def _recalled(self, given: Given, reward: Any) -> Tensors:
        memory, rows = self._memory_for(given, reward)
        return recall(rows, memory.carry())

    def _memory_for(self, given: Given, reward: Any) -> tuple[Memory, Tensors]:
        """Returns its memory, or a new one for rows of another shape, and the rows as that takes them."""
        fields = carry_fields(self._policy.carried, given.layout)
        memory, begins = self._memory, self._begins
        if not (memory and memory.fields == fields and len(begins) == given.rows):
            held = memory.carry() if memory else {}
            if any(held[name][~begins].any() for name in held.keys() - self._policy.carried_noise):
                raise ValueError(
                    f"this agent remembers {len(begins)} episodes; call reset() before the number of "
                    "rows or of slots changes"
                )
            memory, begins = Memory(fields, given.rows, begins), torch.ones(given.rows, dtype=torch.bool)
        rows = given.frames | {"episode_start": begins, "final": torch.zeros_like(begins)}
        return memory, rows | (last_rewards(reward, begins) if self._layout.last_action else {})
