"""Steps an env at random, and notes where it departs from Gymnasium's API or from its own spaces."""

import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.autoreset import (
    NAMES,
    NO_FINAL_OBS,
    NOT_NEXT_STEP,
    autoreset_mode,
    final_observations,
    has_finite_horizon,
)
from axiomrl.envs.adapters.batch import LISTED_INFO, OLD_GYM, close_quietly
from axiomrl.envs.adapters.episodes import EVERY
from axiomrl.envs.adapters.pettingzoo import Game
from axiomrl.envs.adapters.tuples import find_game
from axiomrl.envs.checks.masks import refuse_mask_doubts
from axiomrl.envs.checks.statistics import RUNNING_STATISTICS, wrapper_with_statistics
from axiomrl.envs.making.maker import EnvMaker, IsVectorEnvError
from axiomrl.envs.making.spec import batched_agents, first_reset, spaces_of
from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.envs.spaces.nests import as_numpy, as_tensors_like, choices, is_tensor, leaves, pick, spell
from axiomrl.envs.spaces.observations import text_parts
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import EnvError, SettingsError, failures_of

VECTOR_ENVS = 4
NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass
class Findings:
    facts: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # the first of each kind
    is_simulator: bool = False
    step_seconds: float = 0


class _ApiError(Exception):
    """A fault after which stepping on makes no sense."""


def check(settings: Config, steps: int, seconds: float = math.inf) -> Findings:
    """Returns what that many random steps show, or as many as fit in the `seconds`.

    Unlike a run, it steps on past a fault where it can.
    """
    maker = maker_to_check(settings)
    checker = _Checker(maker, seconds)
    try:
        env = make_one(maker)
        try:
            if wrapper := wrapper_with_statistics(env):
                checker.findings.faults["statistics"] = RUNNING_STATISTICS.format(wrapper)
            if game := find_game(env, maker.mask_key):
                checker.run_game(game, steps)
            else:
                checker.run(env, steps, settings)
        finally:
            close_quietly(env)
    except IsVectorEnvError:
        if settings.vectorize == "loop":
            raise
        return check(settings.replace(vectorize="native"), steps, seconds)
    except SettingsError:
        raise
    except (_ApiError, EnvError) as error:
        checker.note("api", str(error))
    except (Exception, SystemExit):
        checker.note("raised", f"the env raised:\n{traceback.format_exc().rstrip()}")
    return checker.findings


def maker_to_check(settings: Config) -> EnvMaker:
    """The maker of a single env where there is one, unless the settings ask for the vector env."""
    with failures_of(f"importing {settings.env}"):
        maker = EnvMaker.of(settings)
    return replace(maker, native=False) if settings.vectorize == "auto" and maker.family.can_loop() else maker


def make_one(maker: EnvMaker) -> Any:
    """A single env, or a small vector env."""
    return maker.vector(VECTOR_ENVS, seed=0, threads=1) if maker.native else maker.single()


class _Checker:
    spaces: tuple[spaces.Space, spaces.Space]

    def __init__(self, maker: EnvMaker, seconds: float) -> None:
        self.findings = Findings()
        self._maker = maker
        self._budget = seconds
        self._native = maker.native
        self._count = 1
        self._step = self._episodes = 0
        self._seconds = 0.0
        self._batch_shape: tuple[int, ...] = ()
        self._rng = np.random.default_rng(0)
        self._agents: list[str] = []  # of a simulator with many

    def note(self, kind: str, text: str) -> None:
        self.findings.faults.setdefault(kind, f"at step {self._step}, {text}")

    def run(self, env: Any, steps: int, settings: Config) -> None:
        facts = self.findings.facts
        self.spaces = spaces_of(env, self._native)
        facts += [f"Observations: {self.spaces[0]}", f"Actions: {self.spaces[1]}"]
        facts += [f"{name} is text, and will be skipped." for name in text_parts(self.spaces[0])]
        if self._native:
            self._count = int(getattr(env, "num_envs", None) or VECTOR_ENVS)
            self._batch_shape = (self._count,)
        if self._native and self._count != VECTOR_ENVS:
            facts.append(f"It has a fixed size of {self._count} envs.")
        try:
            first = deepcopy(first_reset(env, self._maker.family.name)[0])
            mode = autoreset_mode(env, settings.autoreset, self._maker.family.name) if self._native else None
        except SettingsError as error:
            raise _ApiError(str(error)) from None
        observation, info = self._reset(env, seed=0)
        if not self._native and not data_equivalence(first, observation):
            self.note("seed", "reset(seed=0) gave two different observations; draw from self.np_random")
        selection = None if batched_agents(env) else self._maker.selection
        layout = Layout.of(*self.spaces, info, self._maker.mask_key, selection)
        facts += [f"Action masks come from the {layout.mask_source}."] if layout.mask_source else []
        facts += [f"Autoreset: {NAMES[mode]}."] if mode else []
        self._agents = batched_agents(env)
        if not self._agents:
            self._note_mask_doubts(env, [(layout, observation, info)])
        if self._native and is_tensor(pick(observation, layout.observations[0].path)):
            self.findings.is_simulator = True
            facts.append("It steps tensors, so a run builds one simulator, in the learner's process.")
            env.step(self._action(layout, observation, info))  # the first step may compile
            observation, info = self._reset(env, seed=0)

        has_time_outs = not (settings.finite_horizon or has_finite_horizon(env))
        ended = np.zeros(self._batch_shape, bool)
        for _ in self._steps_in_time(steps):
            result, had_ended = self._timed(env.step, self._action(layout, observation, info)), ended
            observation, ended, info = self._inspect_step(result)
            if mode is AutoresetMode.NEXT_STEP and final_observations(info) is not None:
                self.note("mode", f"the env gives final observations in its info, {NOT_NEXT_STEP}")
            elif mode is AutoresetMode.NEXT_STEP and (ended & had_ended).any():
                self.note("mode", f"the env ended an episode in two steps running, {NOT_NEXT_STEP}")
            self._row(layout, observation, info)
            self._episodes += int(ended.sum())
            if ended.any() and not self._native:
                observation, info = self._reset(env)
            elif ended.any() and mode is AutoresetMode.DISABLED:
                observation, info = self._reset(env, options={"reset_mask": ended})
            elif mode is AutoresetMode.SAME_STEP and has_time_outs and final_observations(info) is None:
                self._note_missing_final(bool(np.any(as_numpy(result[3]))))
        self._sum_up()
        if not self._native:
            self._reset_early(env, self._action(layout, observation, info))

    def _reset_early(self, env: Any, action: Any) -> None:
        if not any(env.step(action)[2:4]):
            try:
                env.reset()
            except Exception as error:
                self.note("early", f"a reset within an episode raised {error!r}; train with --no-stagger")

    def run_game(self, game: Game, steps: int) -> None:
        layouts = game.layouts(False, self._maker.mask_key, self._maker.selection)[0]
        policy_map = PolicyMap.of(layouts, {})
        for place, role in enumerate(policy_map.roles):
            agents = [agent for agent, own in policy_map.agents.items() if own == place]
            self.findings.facts.append(f"Policy {role!r} would play {', '.join(agents)}.")
        shown = game.reset(seed=0)
        self._note_mask_doubts(game.env, [(layouts[str(game.agents[at])], *seen[:2]) for at, *seen in shown])
        for _ in self._steps_in_time(steps):
            actions = {}
            for mover in (step for step in shown if not step.left):
                agent = game.agents[mover.agent]
                self.spaces = game.spaces_of(agent)
                self._inspect_observation(mover.observation, f"{agent}'s observation")
                actions[mover.agent] = self._action(layouts[str(agent)], mover.observation, mover.info)
            shown = self._timed(game.step, actions)
            if not np.isfinite(rewards := [step.reward for step in shown]).all():
                self.note("reward value", f"the rewards are {rewards}")
            if all(step.left for step in shown):
                shown = game.reset()
                self._episodes += 1
        self._sum_up()

    def _steps_in_time(self, steps: int) -> Iterator[int]:
        deadline = perf_counter() + self._budget
        for step in range(1, steps + 1):
            self._step = step
            yield step
            if perf_counter() > deadline and step < steps:
                self.findings.facts.append(
                    f"It stopped after {self._budget:g} s; --max-seconds gives it longer."
                )
                return

    def _note_mask_doubts(self, env: Any, shown: list[tuple[Any, ...]]) -> None:
        try:
            refuse_mask_doubts(env, self._maker, shown, sum(self._batch_shape))
        except SettingsError as error:
            self.findings.faults["mask"] = str(error)

    def _timed(self, step: Callable[[Any], Any], action: Any) -> Any:
        started = perf_counter()
        result = step(action)
        self._seconds += perf_counter() - started
        return result

    def _note_missing_final(self, has_timed_out: bool) -> None:
        fact = "A time-out gives no final observation, so that step bootstraps from its own value."
        if has_timed_out and not self.findings.is_simulator:
            self.note("final", NO_FINAL_OBS)
        elif has_timed_out and fact not in self.findings.facts:
            self.findings.facts.append(fact)

    def _sum_up(self) -> None:
        steps = self._step * self._count
        rate = steps / self._seconds
        self.findings.step_seconds = self._seconds / self._step
        self.findings.facts.append(f"{self._episodes:,} episodes ended in {steps:,} steps.")
        self.findings.facts.append(f"A step costs {1e6 / rate:,.1f} microseconds: {rate:,.0f} a second.")

    def _reset(self, env: Any, **options: Any) -> tuple[Any, Mapping[str, Any]]:
        result = env.reset(**options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise _ApiError("reset() must return (observation, info), with info a dict")
        self._inspect_observation(result[0])
        return result

    def _row(self, layout: Layout, observation: Any, info: Mapping[str, Any]) -> Arrays:
        """Writes the observation as a run does, which refuses what would be lost."""
        row = layout.empty_rows(self._count)
        layout.write(row, EVERY if self._native else 0, observation, info)
        return row

    def _action(self, layout: Layout, observation: Any, info: Mapping[str, Any]) -> Any:
        """Draws a random action, among those that the mask allows."""
        action = layout.random_actions(self._row(layout, observation, info), self._count, self._rng)
        if not self._native:
            return layout.actions.one_by_one(action)[0]
        return as_tensors_like(layout.actions.batched(action), pick(observation, layout.observations[0].path))

    def _inspect_step(self, result: Any) -> tuple[Any, np.ndarray, Mapping[str, Any]]:
        size = len(result) if isinstance(result, tuple) else 0
        if size == 5 and isinstance(result[4], list):
            raise _ApiError(f"step() {LISTED_INFO}")
        if not (size == 5 and isinstance(result[4], Mapping)):
            hint = f". It returns four values. {OLD_GYM}" * (size == 4)
            raise _ApiError(
                "step() must return (observation, reward, terminated, truncated, info), with info a dict"
                + hint
            )
        self._inspect_observation(result[0])
        earned = sum(result[1][agent] for agent in self._agents) if self._agents else result[1]
        reward, terminated, truncated = (np.asarray(as_numpy(part)) for part in (earned, *result[2:4]))
        if reward.shape != self._batch_shape or reward.dtype.kind not in "biuf":
            self.note("reward", f"the reward must be a number for each env, not {result[1]!r}")
        elif not np.isfinite(reward).all():
            self.note("reward value", f"the reward is {reward}")
        if any(flag.shape != self._batch_shape or flag.dtype != bool for flag in (terminated, truncated)):
            self.note("flags", f"terminated and truncated must be bools, not {result[2]!r} and {result[3]!r}")
        return result[0], terminated.astype(bool) | truncated.astype(bool), result[4]

    def _inspect_observation(self, observation: Any, root: str = "observation") -> None:
        for path, space in leaves(self.spaces[0]):
            name = spell(root, path)
            if not isinstance(space, NUMERIC):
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
    sizes, starts = (np.reshape(values, space.shape or ()) for values in choices(space))
    return starts, starts + sizes - 1
