"""A trained policy, for use one observation at a time."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.envs.layout import Arrays, as_numpy, write_checked
from axiomrl.envs.observations import GLOBAL_STATE, MASK_KEY
from axiomrl.envs.spaces import pick
from axiomrl.errors import EnvError
from axiomrl.experiment.preparing.trust import vet_code
from axiomrl.models.action_values import POLICIES
from axiomrl.models.policy import Policy, Tensors
from axiomrl.models.stateful import StatefulPolicy
from axiomrl.runtime.job import new_policy
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint


def load(
    run: str | os.PathLike[str],
    best: bool = False,
    policy: str | None = None,
    member: int | None = None,
    no_code: bool = False,
) -> "Agent":
    """The agent of a run's latest or best checkpoint, or of a checkpoint file. Needs no env and no GPU.

    Where there are several policies, `policy` names one, or an agent that it plays. Of a population it takes
    the best member, unless given another.

    A run with its own encoder or policy runs its author's code, and says so. With `no_code` it is refused.
    """
    checkpoint = open_checkpoint(Path(run), best).of_member(member)
    vet_code(checkpoint.config, settings_of_policies(checkpoint), run, no_code)
    return Agent(trained_policy(checkpoint, checkpoint.policy_map.role_named(policy)))


def settings_of_policies(checkpoint: Checkpoint) -> list[str]:
    """Those whose code `trained_policy` may run."""
    return ["encoder"] + ["algo"] * any(state["kind"] not in POLICIES for state in checkpoint.algorithms)


def trained_policy(checkpoint: Checkpoint, index: int = 0) -> Policy:
    state = checkpoint.algorithms[index]
    # With one of our networks, a user's algorithm need not be there to be imported.
    network = POLICIES.get(state["kind"]) or find_algorithm(checkpoint.config.algo).network
    policy = new_policy(network, checkpoint.policy_map.layouts[index], checkpoint.config)
    policy.load_state_dict(state["policy"])
    return policy.eval().requires_grad_(False)


class Agent:
    """Takes the env's raw observations. Made by `load`."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._layout = policy, policy.layout
        self._stateful = StatefulPolicy(policy, 1)

    def reset(self) -> None:
        """Starts a new episode: clears the recurrent state."""
        self._stateful.clear()

    def act(self, observation: Any, mask: Any = None, stochastic: bool = False) -> Any:
        """An action of the env's space: the likeliest, or a sample. `mask` flags the legal options."""
        rows = self._rows(observation, needs_critic=False)
        if mask is None and self._layout.mask_source == "observation":
            mask = observation[MASK_KEY]
        if mask is None and self._layout.mask_source:
            warnings.warn(
                "This policy was trained with a mask, and without mask= it may act illegally.", stacklevel=2
            )
        if mask is not None:
            masked = replace(self._layout, mask_source="info")
            rows[MASK_KEY] = masked.empty_rows(1)[MASK_KEY]
            masked.write_mask(rows, 0, mask)
        action = self._stateful.act(_tensors(rows), greedy=not stochastic)
        return self._layout.actions.one_by_one(action.numpy())[0]

    def value(self, observation: Any, global_state: Any = None) -> float:
        """The discounted return that the critic expects. With recurrence, ask before `act`.

        A central critic also needs the env's `state()`, or else each agent's observation by its name.
        """
        rows = self._rows(observation, needs_critic=True, global_state=global_state)
        return self._policy.value(self._stateful.with_state(_tensors(rows))).item()

    def _rows(self, observation: Any, needs_critic: bool, global_state: Any = None) -> Arrays:
        rows = {}
        for part in self._layout.observations:
            try:
                found = pick(global_state if part.root == GLOBAL_STATE else observation, part.path)
            except (KeyError, IndexError, TypeError):
                found = None
            if found is None and (needs_critic or part not in self._policy.critic_only):
                raise ValueError(f"{part.field} is missing")
            rows[part.field] = part.blank[None]
            if found is not None:
                _write(rows[part.field], np.asarray(as_numpy(found)), part.field)
        finite = {name: np.nan_to_num(each, nan=np.nan) for name, each in rows.items()}  # infinity is clipped
        for error in self._layout.bad_values(finite, []).values():
            raise ValueError(f"the policy cannot take {error}")
        return rows


def _write(row: np.ndarray, values: np.ndarray, name: str) -> None:
    if values.shape != row.shape[1:]:
        raise ValueError(f"{name} must have the shape {row.shape[1:]}, not {values.shape}")
    try:
        write_checked(row, 0, values, name)
    except EnvError as error:
        raise ValueError(str(error)) from None


def _tensors(rows: Arrays) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in rows.items()}
