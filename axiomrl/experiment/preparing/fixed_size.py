"""Fits a run's envs and workers to a vector env that has the same size whatever it is asked for."""

import logging
import math

from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.errors import SettingsError
from axiomrl.experiment.preparing.placement import worker_count

log = logging.getLogger(__name__)


def in_whole_copies(config: Config, source: EnvSource, keeps_num_envs: bool) -> Config:
    """Makes `num_envs` that of whole copies of the env, with at least one copy for each worker.

    Unless the run `keeps_num_envs`, it has the fewest copies, since an env may bear only one.
    """
    if not (size := source.fixed_size):
        return config
    if size % config.population:
        raise SettingsError(f"--population {config.population} must divide the {size} envs of {config.env}")
    wanted = math.ceil(config.num_envs / size) if keeps_num_envs else 1
    copies = config.learners if source.is_simulator else max(wanted, config.num_workers or 1)
    if not keeps_num_envs or config.num_envs != copies * size:
        more = "" if source.is_simulator else f" A multiple of {size} gives more copies, for more workers."
        log.info("%s always has %d envs, so --num-envs is %d.%s", config.env, size, copies * size, more)
    config = config.replace(num_envs=copies * size)
    if source.is_simulator or config.num_workers:
        return config
    # Copies that share a worker would draw on its global random state in an order that depends on timing.
    return config.replace(num_workers=copies if config.deterministic else min(copies, worker_count(config)))
