"""Steps an env at random, and notes where it departs from Gymnasium's API or from its own spaces."""

import traceback
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from axiomrl.config.settings import EnvSettings
from axiomrl.envs.batch import close_quietly
from axiomrl.envs.layout import Layout, as_numpy
from axiomrl.envs.observations import MASK_KEY, text_parts
from axiomrl.envs.source import EnvMaker, spaces_of
from axiomrl.envs.spaces import choices, leaves, pick, spell
from axiomrl.envs.vector import EVERY, as_tensors_like, autoreset_mode
from axiomrl.errors import SettingsError

VECTOR_ENVS = 4


@dataclass
class Findings:
    facts: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # the first of each kind


class _ApiError(Exception):
    """A fault after which stepping on makes no sense."""


def check(settings: EnvSettings, steps: int) -> Findings:
    maker = EnvMaker.of(settings)
    if settings.vectorize == "auto" and maker.family.can_loop():
        maker = EnvMaker(maker.family, maker.wrappers, native=False)
    checker = _Checker(maker.native)
    try:
        env = maker.vector(VECTOR_ENVS, seed=0, threads=1) if maker.native else maker.single()
        checker.spaces = spaces_of(env, maker.native)
        try:
            checker.run(env, steps)
        finally:
            close_quietly(env)
    except SettingsError:
        raise
    except _ApiError as error:
        checker.note("api", str(error))
    except Exception:
        checker.note("raised", f"the env raised:\n{traceback.format_exc().rstrip()}")
    return checker.findings


class _Checker:
    spaces: tuple[spaces.Space, spaces.Space]

    def __init__(self, native: bool) -> None:
        self.findings, self._step, self._native = Findings(), 0, native
        self._batch_shape = (VECTOR_ENVS,) if native else ()
        self._random = np.random.default_rng(0)

    def note(self, kind: str, text: str) -> None:
        self.findings.faults.setdefault(kind, f"at step {self._step}, {text}")

    def run(self, env: Any, steps: int) -> None:
        facts = self.findings.facts
        facts += [f"Observations: {self.spaces[0]}", f"Actions: {self.spaces[1]}"]
        facts += [f"{name} is text, and will be skipped." for name in text_parts(self.spaces[0])]
        first = deepcopy(self._reset(env, seed=0)[0])
        observation, info = self._reset(env, seed=0)
        if not self._native and not data_equivalence(first, observation):
            self.note("seed", "reset(seed=0) gave two different observations; draw from self.np_random")
        layout = Layout.of(*self.spaces, info)
        facts += [f"Action masks come from the {layout.mask_source}."] if layout.mask_source else []

        seconds, episodes = 0.0, 0
        for self._step in range(1, steps + 1):
            action = self._action(layout, observation, info)
            started = perf_counter()
            result = env.step(action)
            seconds += perf_counter() - started
            observation, ended, info = self._inspect_step(result)
            episodes += int(ended.sum())
            if ended.any() and not self._native:
                observation, info = self._reset(env)
            elif ended.any() and autoreset_mode(env) is AutoresetMode.DISABLED:
                observation, info = self._reset(env, options={"reset_mask": ended})
        total = steps * (VECTOR_ENVS if self._native else 1)
        facts.append(f"{episodes:,} episodes ended in {total:,} steps.")
        facts.append(
            f"A step costs {1e6 * seconds / total:,.1f} microseconds: {total / seconds:,.0f} a second."
        )

    def _reset(self, env: Any, **options: Any) -> tuple[Any, Mapping[str, Any]]:
        result = env.reset(**options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise _ApiError("reset() must return (observation, info), with info a dict")
        self._inspect_observation(result[0])
        return result

    def _action(self, layout: Layout, observation: Any, info: Mapping[str, Any]) -> Any:
        """A random one, among those that the mask allows."""
        count, sizes = VECTOR_ENVS if self._native else 1, layout.actions.choice_sizes
        scores = 1 + self._random.random((count, sum(sizes)))
        if layout.mask_source:
            rows = layout.empty_rows(count)
            mask = observation[MASK_KEY] if layout.mask_source == "observation" else info.get(MASK_KEY)
            layout.write_mask(rows, EVERY if self._native else 0, mask)
            scores *= rows[MASK_KEY]
        chosen = [options.argmax(1) for options in np.split(scores, np.cumsum(sizes, dtype=int), 1)[:-1]]
        action = np.column_stack(
            [*chosen, self._random.uniform(-1, 1, (count, layout.actions.continuous_size))]
        )
        if not self._native:
            return layout.actions.one_by_one(action)[0]
        return as_tensors_like(layout.actions.batched(action), pick(observation, layout.observations[0].path))

    def _inspect_step(self, result: Any) -> tuple[Any, np.ndarray, Mapping[str, Any]]:
        if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
            raise _ApiError(
                "step() must return (observation, reward, terminated, truncated, info), with info a dict"
            )
        self._inspect_observation(result[0])
        reward, terminated, truncated = (np.asarray(as_numpy(each)) for each in result[1:4])
        if reward.shape != self._batch_shape or reward.dtype.kind not in "biuf":
            self.note("reward", f"the reward must be a number for each env, not {result[1]!r}")
        elif not np.isfinite(reward).all():
            self.note("reward value", f"the reward is {reward}")
        if any(flag.shape != self._batch_shape or flag.dtype != bool for flag in (terminated, truncated)):
            self.note("flags", f"terminated and truncated must be bools, not {result[2]!r} and {result[3]!r}")
        return result[0], terminated.astype(bool) | truncated.astype(bool), result[4]

    def _inspect_observation(self, observation: Any) -> None:
        for path, space in leaves(self.spaces[0]):
            name = spell("observation", path)
            if not isinstance(
                space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
            ):
                continue
            try:
                values = np.asarray(as_numpy(pick(observation, path)))
            except (KeyError, IndexError, TypeError):
                raise _ApiError(f"{name} is missing") from None
            if values.shape != (shape := (*self._batch_shape, *(space.shape or ()))):
                raise _ApiError(f"{name} has the shape {values.shape}, but its space has {shape}")
            low, high = _bounds(space)
            if not np.isfinite(values).all():
                self.note(f"{name} value", f"{name} holds NaN or infinity")
            elif (outside := (values < low) | (values > high)).any():
                self.note(f"{name} bounds", f"{name} holds {values[outside][0]:g}, which is outside {space}")


def _bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    sizes, starts = (np.reshape(each, space.shape or ()) for each in choices(space))
    return starts, starts + sizes - 1
