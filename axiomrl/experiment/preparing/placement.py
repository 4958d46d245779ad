"""Works out the settings that were left to us."""

import logging
import math
from collections import Counter

import torch

from axiomrl import linux
from axiomrl.algorithms.parts.base import Algorithm, find_algorithm
from axiomrl.config.settings import Config, flag, having
from axiomrl.config.traits import Trait
from axiomrl.device.precision import has_bf16
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.experiment.preparing import limits, refusals
from axiomrl.models.action_values import POLICIES
from axiomrl.runtime.job import member_device
from axiomrl.sampling.plan import Plan
from axiomrl.storage.datasets import NO_SIMULATOR

log = logging.getLogger(__name__)

USUAL_NODES = 4  # that the default limit on the lag allows for
INTERVALS_PER_RUN = 20
MOST_MLP_THREADS = 8
WORK_WORTH_THREADS = 10**7  # multiplications in a layer; with fewer, waking a thread costs what it saves
FEW_CPUS = 4  # with no more, every process shares all of them
WORKERS_PER_IMAGE_INFERENCE = 12
MOST_WAITING_WORKERS = 256
FEW_SIMULATOR_ENVS = 256
REPLAY_SHARE = 0.6  # of a GPU's free memory; the rest is for the networks, the batches and inference
LAG_ALLOWANCE = 4  # times the lag that full slots explain; beyond it, a worker has stalled


def resolve(
    config: Config, source: EnvSource, algorithm: type[Algorithm], asked: set[str]
) -> tuple[Config, Plan]:
    """The config with nothing left at `auto` or None that has a value here, and its plan.

    `asked` are the settings that the user gave.
    """
    cpus = linux.granted_cpus()
    left_to_nodes = config.model_dump(include=set(having(Trait.PER_NODE)))
    config = config.replace(device=device_of(config))
    config = _without_workers(config, asked) if config.simulator else config
    vectorize = "native" if source.maker.native else "loop"
    config = config.replace(num_workers=_workers_for(config, source), vectorize=vectorize)
    config = config.replace(num_envs=_env_count(config), **_intervals(config))
    config = config.replace(batch_size=config.batch_size or config.num_envs * config.rollout)
    threads = config.learner_threads or _learner_threads(
        config, source.policy_map.has_images, algorithm, cpus
    )
    config = config.replace(inference=_inference(config, source, cpus), learner_threads=threads)
    config = config.replace(precision=_precision(config, source.policy_map))
    refusals.check_placement(config)
    config = config.replace(inference_workers=_inference_workers(config, source.policy_map))
    if algorithm.learns_from == "rollouts":
        limits.check_batch_size(config, algorithm.synchronous)
        config = config.replace(minibatches=_minibatches(config, source.policy_map, "minibatches" in asked))
    else:
        limits.check_replay_size(config, source.columns_per_env)
    plan = plan_of(config, source, algorithm)
    limits.check_learners(config, plan, source.policy_map)
    if config.max_policy_lag is None:
        nodes = USUAL_NODES if config.ray else 1
        config = config.replace(max_policy_lag=LAG_ALLOWANCE * plan.batches_held * nodes)
    if config.simulator:
        return config, plan.for_simulators(config.learners)
    return (config.replace(**left_to_nodes), plan.for_gateway()) if config.ray else (config, plan)


def plan_of(config: Config, source: EnvSource, algorithm: type[Algorithm]) -> Plan:
    """The plan for workers on this machine, once their number is known."""
    cpus = linux.granted_cpus()
    own_cpus = linux.own_cpus() if cpus > FEW_CPUS else ()
    rows = 0 if algorithm.learns_from == "rollouts" else config.num_envs * config.rollout
    return Plan.of(
        config, source.columns_per_env, algorithm.synchronous, cpus, own_cpus, rows, source.fixed_size
    )


def simulator_envs(config: Config) -> int:
    """The envs of all learners' simulators, rounded up so that each has equally many of each member."""
    unit = config.learners * config.population
    return unit * math.ceil(config.num_envs / unit)


def _without_workers(config: Config, asked: set[str]) -> Config:
    unused = {"num_workers": 1, "inference": "local", "inference_workers": None, "inference_devices": ()}
    ignored = [flag(name) for name in unused if name in asked and getattr(config, name) != unused[name]]
    if ignored:
        log.info("The learner steps the simulator itself, so it has no use for %s.", " or ".join(ignored))
    count = _raised_envs(config, simulator_envs(config), "each learner and member has equally many")
    if config.device != "cpu" and count < FEW_SIMULATOR_ENVS and "num_envs" not in asked:
        log.info("%d envs are few for a simulator on a GPU; --config simulator has thousands.", count)
    return config.replace(**unused, num_envs=count)


def _env_count(config: Config) -> int:
    members = config.population
    count = members * max(config.num_workers or 1, math.ceil(config.num_envs / members))
    why = "one for each worker" if members == 1 else "each worker steps equally many of each member"
    return _raised_envs(config, count, why)


def _raised_envs(config: Config, count: int, why: str) -> int:
    if count > config.num_envs:
        log.warning("Raising num_envs from %d to %d: %s.", config.num_envs, count, why)
    return count


def _intervals(config: Config) -> dict[str, int]:
    used = {"opponent_every": config.self_play, "population_every": config.population > 1}
    used["eval_every"] = config.is_offline and config.env != NO_SIMULATOR
    usual = math.ceil(config.total_steps / INTERVALS_PER_RUN)
    return {name: getattr(config, name) or usual for name in used if used[name]}


def acts_compiled(config: Config, policy_map: PolicyMap) -> bool:
    """Whether inference runs the policy as machine code, and so needs no torch."""
    on_cpu = set(config.acting_devices) == {"cpu"}
    algorithm = find_algorithm(config.algo)
    is_known = algorithm.network in POLICIES.values() or vars(algorithm.network).get(
        "acts_as_its_base", False
    )
    is_ours = is_known and not algorithm.has_extra_fields()
    is_small = config.has_plain_network() and not policy_map.has_images
    return on_cpu and config.precision != "bf16" and is_ours and is_small and not config.simulator


def replay_device(config: Config, replay_bytes: int) -> str:
    """Where replays of that size lie. It stays `auto` where there is nothing to choose."""
    if config.device == "cpu" or not replay_bytes:
        return "auto"
    if config.replay_device != "auto":
        return config.replay_device
    members = range(1 if config.simulator else config.population)  # a simulator's all share its GPU
    for device, count in Counter(member_device(config.device, member) for member in members).items():
        needed = replay_bytes * count / len(members)
        free = _free_memory(device)
        if needed > REPLAY_SHARE * free:
            log.info(
                "The replay's %.1f GB would crowd %s, which has %.1f GB free, so it stays on the host.",
                needed / 1e9, device, free / 1e9,
            )  # fmt: skip
            return "cpu"
    return "learner"


def _free_memory(device: str) -> int:
    """What other programs, and a simulator that is built already, leave of that GPU's memory."""
    try:
        return torch.cuda.mem_get_info(device)[0]
    except Exception as error:  # as when the GPU is too full for one more context
        log.warning("The free memory of %s cannot be read: %s", device, str(error).partition("\n")[0])
        return 0


def device_of(config: Config) -> str:
    """The learner's device."""
    for device in config.inference_devices:
        limits.check_device("--inference-devices", device, config)
    if config.device == "auto":
        is_usable = not config.deterministic and torch.cuda.is_available() and limits.has_kernels("cuda")
        return "cuda" if is_usable else "cpu"
    limits.check_device("--device", config.device, config)
    return config.device


def _precision(config: Config, policy_map: PolicyMap) -> str:
    devices = [torch.device(device) for device in (config.device, *config.acting_devices)]
    usual = "tf32" if any(device.type == "cuda" for device in devices) else "fp32"
    if config.precision == "tf32":  # which a CPU lacks
        return usual
    if config.precision == "auto":
        # The one network whose scores were checked in bf16. A small MLP would gain nothing.
        is_nature = {config.encoder, config.of_critic().encoder} <= {"auto", "nature"}
        checked = policy_map.has_images and is_nature and not (config.compile or config.embed_keys)
        return "bf16" if checked and all(map(has_bf16, devices)) else usual
    if config.precision == "bf16" and not all(map(has_bf16, devices)):
        log.warning("This hardware has no bf16. Its rounding is imitated, which is slower than fp32.")
    return config.precision


def _inference_workers(config: Config, policy_map: PolicyMap) -> int | None:
    workers = config.num_workers or 1
    if config.inference == "local":
        return None
    copies_images = config.device != "cpu" and policy_map.has_images
    wanted = max(len(config.inference_devices), copies_images * workers // WORKERS_PER_IMAGE_INFERENCE, 1)
    return config.inference_workers or min(wanted, workers)


def worker_count(config: Config, images: bool = False) -> int:
    """The number of workers that was asked for, or else one that suits the granted CPUs."""
    if config.is_offline:  # none is started
        return 1
    if config.num_workers or (config.serial and not config.deterministic):
        return config.num_workers or 1
    cpus = linux.granted_cpus()
    spared = 0
    if images and config.device == "cpu":
        spared = cpus // 2  # convolutions take half of all time
    elif cpus > FEW_CPUS:  # for the learner and inference; images need copying too
        spared = config.learners + (config.inference_workers or 1)
        spared += images * (cpus // WORKERS_PER_IMAGE_INFERENCE)
    return max(1, min(cpus - spared, config.num_envs // max(2, config.population)))


def _workers_for(config: Config, source: EnvSource) -> int:
    """An env that waits leaves its CPU to others, so more workers share each."""
    usual = worker_count(config, source.policy_map.has_images)
    pace = source.pace
    if not (pace and source.mostly_waits):
        return usual
    step = pace.computing + pace.waiting
    most = min(config.num_envs // config.population, MOST_WAITING_WORKERS, limits.most_workers())
    count = max(usual, min(most, math.ceil(usual * step / pace.computing)))
    log.info(
        "An env's step takes %.2g ms, and waits for %.0f%% of that, so %d workers share the CPUs.",
        1e3 * step, 100 * pace.waiting / step, count,
    )  # fmt: skip
    return count


def _inference(config: Config, source: EnvSource, cpus: int) -> str:
    if config.serial:
        return "local"
    if config.inference != "auto":
        return config.inference
    on_gpu = set(config.acting_devices) != {"cpu"}
    # Compiled code costs the same for each row, so only torch gains from central batches on a CPU.
    is_crowded = (config.num_workers or 1) > cpus and not acts_compiled(config, source.policy_map)
    return "central" if on_gpu or config.inference_workers or is_crowded else "local"


def useful_threads(config: Config, rows: int, cpus: int) -> int:
    """The threads, of so many CPUs, that speed an MLP's gradient step on that many rows."""
    is_small = rows * max(config.hidden, default=0) ** 2 < WORK_WORTH_THREADS
    return 1 if is_small else min(MOST_MLP_THREADS, cpus)


def _learner_threads(config: Config, images: bool, algorithm: type[Algorithm], cpus: int) -> int:
    """Half of the CPUs for convolutions. An MLP gains only from idle ones."""
    assert config.batch_size and config.num_workers
    if config.serial or config.deterministic or config.device != "cpu":
        return 1
    if config.simulator:  # nothing else runs
        rows = config.batch_size // config.learners
        rows //= config.minibatches if algorithm.learns_from == "rollouts" else 1
        share = max(1, cpus // config.learners)
        return min(MOST_MLP_THREADS, share) if images else useful_threads(config, rows, share)
    if algorithm.learns_from == "replay":
        if not images and useful_threads(config, config.batch_size, cpus) == 1:
            return 1
        if cpus <= FEW_CPUS:  # the workers mostly wait for the learner
            return cpus
    idle = cpus - (0 if config.is_offline else config.num_workers) - 1
    return max(1, (cpus // 2 if images else min(MOST_MLP_THREADS, idle)) // config.learners)


def _minibatches(config: Config, policy_map: PolicyMap, asked_for: bool) -> int:
    fewest_agents = min(Counter(policy_map.policy_of_column).values())  # that one policy plays in an env
    rows = (config.batch_size or 0) // config.population * fewest_agents
    most = rows if config.rnn == "none" else rows // config.rollout
    if config.minibatches <= most:
        return config.minibatches
    what = "rows" if config.rnn == "none" else "whole trajectories"
    problem = f"a batch has {most} {what}, too few for --minibatches {config.minibatches}"
    if asked_for:
        raise SettingsError(f"{problem}; lower that, or raise --batch-size")
    log.warning("Using %d minibatches: %s.", most, problem)
    return most
