"""Refuses a run whose batches cannot be formed, or that this machine cannot hold."""

import logging
import math
import os
import re
import resource
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise

import torch
from torch import nn

from axiomrl import linux
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.models.encoders import in_eval_mode
from axiomrl.models.policy import Policy
from axiomrl.sampling.pipeline import Blueprint
from axiomrl.sampling.plan import Plan
from axiomrl.storage.folder import RUNS, RunFolder

log = logging.getLogger(__name__)

FILES_PER_WORKER = 3
OTHER_FILES = 64
SMALLEST_ROW_BYTES = 48  # of one number observed and one acted, in a slot and again in a batch
SMALLEST_ENV_BYTES = 256  # for the sums of its episodes, and for acting on its row
WEIGHT_BYTES = 32  # with its gradient, Adam's moments and the shared copies


def check_device(flag: str, device: str, config: Config) -> None:
    """Raises SettingsError, naming that flag, unless the run can use that device."""
    if device == "cpu":
        return
    if config.deterministic:
        raise SettingsError(f"--deterministic holds on a CPU only; add {flag} cpu")
    if (torch.device(device).index or 0) >= (found := torch.cuda.device_count()):
        raise SettingsError(f"{flag} {device}: torch sees {found} CUDA devices; use {flag} cpu")
    if not has_kernels(device):
        raise SettingsError(f"{flag} {device}: install a torch that is built for this GPU, or use {flag} cpu")


@cache
def has_kernels(device: str) -> bool:
    """Whether this build of torch can run on that GPU. It warns once if not."""
    built = [re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", arch) for arch in torch.cuda.get_arch_list()]
    if not any(built):  # as for AMD's GPUs, which are named in another way
        return True
    major, minor = own = torch.cuda.get_device_capability(device)
    for kind, *version in (match.groups() for match in built if match):
        # Machine code suits later minor versions, and PTX any later GPU.
        if tuple(map(int, version)) <= own and (kind == "compute" or int(version[0]) == major):
            return True
    log.warning("This torch has no kernels for the GPU (sm_%d%d), so it cannot be used.", major, minor)
    return False


def check_sizes(config: Config) -> None:
    """Before any env or network is made: even with the smallest spaces, what was asked for must fit."""
    rows = max((config.rollout + 1) * config.num_envs, config.batch_size or 0)
    weights = max(sum(map(math.prod, pairwise(mlp))) for mlp in (config.hidden, config.critic_hidden or ()))
    weights += 0 if config.rnn == "none" else 3 * config.rnn_size**2
    of_envs = SMALLEST_ENV_BYTES * config.num_envs
    _check_memory(SMALLEST_ROW_BYTES * rows + of_envs + WEIGHT_BYTES * weights * config.population)


@contextmanager
def weights_that_fit(copies: int) -> Iterator[None]:
    """Refuses networks as soon as they outgrow the memory, before their weights are drawn or even touched."""
    available, needed = linux.available_memory(), 0

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal needed
        needed += 0 if nn.parameter.is_lazy(weight) else WEIGHT_BYTES * copies * weight.numel()
        _check_memory(needed, available)

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        if asked := re.search(r"tried to allocate (\d+) bytes", str(error)):
            _check_memory(WEIGHT_BYTES // 4 * int(asked[1]), available)
        raise


@torch.no_grad()
def check_activations(config: Config, policy: Policy, rows: int) -> None:
    """On a CPU, the outputs of the actor's layers must fit for a gradient step on so many rows."""
    if config.device != "cpu":
        return
    sizes: list[int] = []
    with ExitStack() as hooks, in_eval_mode(policy), torch.random.fork_rng([]):
        for layer in policy.actor.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(lambda _, __, out: sizes.append(out.nbytes)))
        policy.actor(policy.prepare(policy.blank_rows(2)))
    _check_memory(sum(sizes) // 2 * rows)


def check_batch_size(config: Config, synchronous: bool) -> None:
    """A batch must hold whole trajectories, and for a synchronous algorithm one of every env."""
    rows = config.batch_size or 0
    unit = config.rollout * (config.num_envs if synchronous else config.population)
    if rows % unit:
        units = f"--num-envs x --rollout for {config.algo}" if synchronous else "--rollout"
        units += " x --population" * (config.population > 1 and not synchronous)
        below = rows // unit * unit
        options = f"{below} or {below + unit}" if below else f"{unit}"
        raise SettingsError(
            f"--batch-size {rows} must be a multiple of {units}, which is {unit}; try {options}"
        )


def check_replay_size(config: Config, columns_per_env: int) -> None:
    """A replay must hold two trajectories of every env."""
    if config.replay_size < (least := 2 * (config.rollout + 1) * config.num_envs * columns_per_env):
        raise SettingsError(f"--replay-size must be {least} or more: two trajectories of every env")


def check_learners(config: Config, plan: Plan, policy_map: PolicyMap) -> None:
    """Each learner needs a device, and an equal share of a batch."""
    if (count := config.learners) == 1:
        return
    if config.device != "cpu" and (config.device != "cuda" or torch.cuda.device_count() < count):
        raise SettingsError(f"--learners {count} needs {count} GPUs and --device cuda, or --device cpu")
    trajectories = plan.batch_columns // len(policy_map.policy_of_column)
    share = trajectories // count * (config.rollout if config.rnn == "none" else 1)
    if trajectories % count or share < config.minibatches:
        raise SettingsError(
            f"--learners {count} must divide a batch's {trajectories} trajectories, and leave each learner "
            f"enough for {config.minibatches} minibatches; change --num-envs or --batch-size"
        )


def check_resources(blueprint: Blueprint) -> None:
    """The run must fit the memory and the limit on open files."""
    _check_memory(blueprint.memory_needed)
    if not blueprint.config.serial and (count := len(blueprint.plan.workers)) > most_workers():
        raise SettingsError(
            f"{count} workers need {FILES_PER_WORKER * count + OTHER_FILES} open files, but "
            f"{_open_files_allowed()} are allowed. Lower --num-workers, or raise `ulimit -n`."
        )


def check_disk(blueprint: Blueprint, folder: RunFolder | None) -> None:
    """A saved replay may take twice its size, since one save is kept until the next is whole."""
    config = blueprint.config
    if not (config.save_replay and blueprint.replay_bytes):
        return
    folder = folder or RunFolder(RUNS)
    needed = 2 * blueprint.replay_bytes * min(1, config.total_steps / config.replay_size)
    needed -= sum(file.stat().st_size for file in folder.replay.glob("*/*"))
    place = next(path for path in (folder.path, *folder.path.parents) if os.access(path, os.F_OK))
    if needed > (free := shutil.disk_usage(place).free):
        raise SettingsError(
            f"saving the replay needs up to {needed / 1e9:,.2f} GB, but {free / 1e9:,.2f} GB is free in "
            f"{place}. Choose another --run-dir, lower --replay-size, or give --no-save-replay, with which "
            "a resume fills the replay afresh."
        )


def most_workers() -> int:
    """The number of workers that the limit on open files allows."""
    return (_open_files_allowed() - OTHER_FILES) // FILES_PER_WORKER


def _open_files_allowed() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _check_memory(needed: int, available: int | None = None) -> None:
    if needed > (available := linux.available_memory() if available is None else available):
        raise SettingsError(
            f"the buffers need {needed / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB of memory is available. "
            "Lower --num-envs, --rollout, --batch-size or --replay-size, "
            "or shrink the observations or the model (--hidden, --rnn-size, --encoder-kwargs)."
        )
