"""How fast a workload's envs step on all CPUs with no network at all."""

import multiprocessing
from itertools import count
from time import perf_counter

from axiomrl import linux
from axiomrl.config.settings import Config
from axiomrl.envs.making.maker import EnvMaker
from benchmarks.workload import Workload

SECONDS = 2
PREPARED_ACTIONS = 101


def env_only_rate(work: Workload) -> int:
    cpus = linux.granted_cpus()
    with multiprocessing.get_context("fork").Pool(cpus) as pool:
        return round(sum(pool.starmap(_step_at_random, [(work, work.envs // cpus)] * cpus, chunksize=1)))


def _step_at_random(work: Workload, size: int) -> float:
    maker = EnvMaker.of(Config(env=work.env, vectorize=work.settings("cpu")["vectorize"]))
    envs = [maker.vector(size, seed=0, threads=1)] if maker.native else [maker.single() for _ in range(size)]
    actions = [envs[0].action_space.sample() for _ in range(PREPARED_ACTIONS)]
    for env in envs:
        env.reset()
    started, rounds, turns = perf_counter(), 0, count()
    while (elapsed := perf_counter() - started) < SECONDS:
        for env, turn in zip(envs, turns, strict=False):
            _, _, terminated, truncated, _ = env.step(actions[turn % PREPARED_ACTIONS])
            if not maker.native and (terminated or truncated):
                env.reset()
        rounds += 1
    return rounds * size / elapsed
