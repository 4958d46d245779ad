"""Makes the run's env to learn what it is. If it is a batched simulator, that one is kept to train on."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.envs.adapters.batch import close_quietly
from axiomrl.envs.checks.timing import pace_of
from axiomrl.envs.making.families import is_registered_from
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.making.spec import EnvSpec, inspect_one, load_counting_threads, open_env
from axiomrl.errors import RunError, SettingsError, failures_of
from axiomrl.experiment.preparing import placement
from axiomrl.experiment.preparing.tasks import probe_tasks
from axiomrl.runtime.processes.child import LEARNER_ENVIRONMENT
from axiomrl.runtime.processes.standby import Probe, call_isolated
from axiomrl.sampling.global_random import PrivateGlobals, seed_globals
from axiomrl.simulator.calls import adopt_torch_state
from axiomrl.sources.simulator import simulator_device

log = logging.getLogger(__name__)

QUICK_START_SECONDS = 1.5  # a vector env that took longer is not timed, since that resets it again


def probe(config: Config, cleanup: ExitStack, agent_order: Iterable[str] = ()) -> tuple[EnvSource, Any]:
    """The env's source, and a simulator as a Runner takes it, or None. `cleanup` ends that simulator."""
    if config.tasks:
        return probe_tasks(config, partial(_probe_task, agent_order=agent_order)), None
    with failures_of(f"starting {config.env}"):
        maker = EnvMaker.of(config, placement.worker_count(config), agent_order=agent_order)
        for notice in maker.family.notices():
            log.warning("%s", notice)
        if config.simulator is False or config.ray or config.is_offline or not maker.may_step_tensors:
            source, simulator = _for_workers(maker, config), None
            if source.maker.native and not maker.native:  # so it may be a simulator
                return probe(config.replace(vectorize="native"), cleanup, agent_order)
        else:
            source, simulator = _at_full_size(maker, config, cleanup)
    if config.simulator and not source.is_simulator:
        raise SettingsError(f"--simulator is for a vector env that gives tensors, which {config.env} is not")
    return source, simulator


def _probe_task(config: Config, agent_order: Iterable[str]) -> EnvSource:
    with failures_of(f"starting {config.env} for the task {min(config.tasks)}"):
        maker = EnvMaker.of(config.replace(vectorize="auto"), agent_order=agent_order)
        for notice in maker.family.notices():
            log.warning("%s", notice)
        source = _for_workers(replace(maker, native=False), config) if maker.family.can_loop() else None
    if source is None or source.maker.native:
        raise SettingsError(f"{config.env} is a vector env, whose envs cannot change their task one by one")
    return source


def probe_only(config: Config, agent_order: Iterable[str]) -> EnvSource:
    with failures_of(f"starting {config.env}"):
        maker = EnvMaker.of(config, agent_order=agent_order)
        if maker.may_step_tensors:
            config = config.replace(step_timeout=config.start_timeout)
        return EnvSource.of(maker, config, _inspect(maker, config))


def _for_workers(maker: EnvMaker, config: Config) -> EnvSource:
    if maker.family.steps_tensors:
        raise SettingsError(
            f"{config.env} runs only as the learner's simulator: not with --no-simulator, --ray or a Sampler"
        )
    if _is_placed(config) or maker.may_step_tensors:
        return EnvSource.probe(config, maker, _inspect(maker, config))
    start = partial(open_env, maker, config)
    with closing(Probe(start, f"starting {config.env}", config.step_timeout)) as probe:
        source = EnvSource.of(maker, config, probe.answer())
        return source if source.fixed_size else _timed(source, probe, 1)


def _is_placed(config: Config) -> bool:
    return bool(
        config.num_workers or config.serial or config.deterministic or config.ray or config.is_offline
    )


def _timed(source: EnvSource, probe: Probe, envs: int) -> EnvSource:
    with suppress(RunError):  # training will meet that fault too, and recover from it or report it
        return replace(source, pace=probe.ask(partial(pace_of, source, envs)))
    return source


def _at_full_size(maker: EnvMaker, config: Config, cleanup: ExitStack) -> tuple[EnvSource, Any]:
    count = placement.simulator_envs(config) // config.learners
    start = partial(open_env, maker, config, count, simulator_device(placement.device_of(config)))
    try:
        with ExitStack() as own:
            began = monotonic()
            spec, simulator = _start(config, maker, start, own)
            source = EnvSource.of(maker, config, spec)
            if spec.is_simulator:
                cleanup.push(own.pop_all())
                return source, simulator
            if not (_is_placed(config) or spec.fixed_size) and monotonic() - began < QUICK_START_SECONDS:
                source = _timed(source, simulator, count)
            elif not config.serial:
                with suppress(RunError):
                    simulator.ask(close_quietly)
    except SettingsError:
        raise
    except Exception:
        # A vector env for workers may not bear more than a worker's share.
        with suppress(Exception):
            if not (maker.family.steps_tensors or config.simulator):
                spec = _inspect(maker, config)
                if not spec.is_simulator:
                    return EnvSource.of(maker, config, spec), None
        raise
    return _with_fixed_size(source, config), None


def _with_fixed_size(source: EnvSource, config: Config) -> EnvSource:
    """An env that had as many envs as it was asked for may always have so many. Asking for one shows that."""
    family = source.maker.family
    is_known = type(family).__module__.startswith("axiomrl_ext.") or is_registered_from(
        family.name, "gymnasium."
    )
    is_whole = config.serial and placement.worker_count(config) == 1
    if not (source.fixed_size or is_known or is_whole):
        with suppress(RunError, SettingsError):  # an env that cannot be so small does go by its size
            if _inspect(source.maker, config).fixed_size == config.num_envs:
                return replace(source, fixed_size=config.num_envs, pace=None)
    return source


def _start(
    config: Config, maker: EnvMaker, start: Callable[[], Any], cleanup: ExitStack
) -> tuple[EnvSpec, Any]:
    if config.serial:
        with PrivateGlobals(config.seed % 2**32).active():
            spec, env = start()
        if spec.is_simulator:
            adopt_torch_state()
        cleanup.callback(close_quietly, env)
        return spec, env

    def start_seeded() -> Any:
        load_counting_threads(maker)  # first, since it may import torch
        seed_globals(config.seed % 2**32)
        return start()

    what = f"starting {config.env}"
    probe = Probe(start_seeded, what, config.start_timeout, "--start-timeout", LEARNER_ENVIRONMENT)
    return cleanup.enter_context(closing(probe)).answer(), probe


def _inspect(maker: EnvMaker, config: Config) -> EnvSpec:
    inspect = partial(inspect_one, maker, config)
    return (
        inspect() if config.serial else call_isolated(inspect, f"starting {config.env}", config.step_timeout)
    )
