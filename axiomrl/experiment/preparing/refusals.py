"""The settings that do not go together, each refused by name before anything starts."""

import re
from collections.abc import Iterator

from axiomrl.algorithms.addons.addon import SIDE_ADVANTAGE
from axiomrl.algorithms.addons.mirror import Mirror
from axiomrl.algorithms.parts.base import Algorithm, compile_obstacles, find_algorithm
from axiomrl.config.own_settings import fixed_settings, used_settings
from axiomrl.config.settings import Config, declared, flag, having, is_set
from axiomrl.config.traits import Excludes, Needs, Trait
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.spaces.layout import Fields
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.models.policy import ActorCriticPolicy
from axiomrl.shared.slots import trajectory_fields
from axiomrl.storage.datasets import NO_SIMULATOR

EVALUATED = (
    "mean_return",
    "std_return",
    "mean_length",
    "win_rate",
    "loss_rate",
    "greedy_return",
    "sampled_return",
)
# Fields that a row gets on its way to a gradient.
ADDED_LATER = (
    "valid",
    "column",
    "state",
    "orders",
    "return",
    "advantage",
    SIDE_ADVANTAGE,
    "next",
    "priority",
)


def check_settings(config: Config, algorithm: type[Algorithm]) -> None:
    """Refuses what can be told without the env."""
    for refusal in _algorithm_refusals(config, algorithm):
        raise SettingsError(f"--algo {config.algo} {refusal}")
    for name, needs in declared(Needs).items():
        if is_set(config, name) and not any(is_set(config, other) for other in needs.settings):
            raise SettingsError(f"{flag(name)} needs {' or '.join(map(flag, needs.settings))}")
    for name, other, why in _clashes(config, algorithm):
        if _is_on(config, name):
            raise SettingsError(f"{flag(name)} and {other} do not go together: {why}")
    envs = "|".join(["", *(re.escape(f"{name}/") for name in config.eval_envs)])
    tasks = "|".join(map(re.escape, config.tasks)) or "[^/]+"  # an env may name tasks of its own
    if not re.fullmatch(
        rf"-?({envs})(task/({tasks})/)?({'|'.join(EVALUATED)}|(info|policy)/.+)", config.eval_metric
    ):
        raise SettingsError(
            f"--eval-metric {config.eval_metric} is none of {', '.join(EVALUATED)} and info/KEY, "
            "with or without the NAME/ of one of --eval-envs, or the task/NAME/ of a task, before it"
        )
    if config.symmetry and not (config.symmetry_samples or config.symmetry_loss):
        raise SettingsError("--symmetry does nothing with --no-symmetry-samples; give --symmetry-loss too")
    if config.dataset and "reward_clip" in config.schedules:
        raise SettingsError("--reward-clip takes no schedule with --dataset, whose rewards are clipped once")


def _algorithm_refusals(config: Config, algorithm: type[Algorithm]) -> Iterator[str]:
    for name, value in fixed_settings(algorithm).items():
        if (given := getattr(config, name)) != value:
            yield f"needs {flag(name)} {value}, not {given}" if value else f"does not take {flag(name)}"
    for name in having(Trait.FEATURE):
        if is_set(config, name) and name not in used_settings(algorithm):
            takers = [algo for algo in BUILT_IN_ALGORITHMS if _takes(find_algorithm(algo), name)]
            yield f"does not take {flag(name)}, which is for {', '.join(takers)}"
    if config.head and not issubclass(algorithm.network, ActorCriticPolicy):
        takers = [algo for algo in BUILT_IN_ALGORITHMS if find_algorithm(algo).network is ActorCriticPolicy]
        yield f"does not take --head, which is for {', '.join(takers)}"
    if config.lr_schedule == "kl" and not algorithm.measures_kl:
        yield "has no divergence for --lr-schedule kl to steer by"
    if algorithm.learns_from == "dataset" and not config.dataset:
        yield "needs --dataset; `axiomrl record` makes one"
    if config.env == NO_SIMULATOR and algorithm.learns_from != "dataset":
        yield "needs --env to sample from, since the dataset's own env cannot be made"
    if config.dataset and algorithm.has_extra_fields():
        yield "has extra fields, which a dataset does not hold"


def _takes(algorithm: type[Algorithm], name: str) -> bool:
    return name in used_settings(algorithm).keys() - fixed_settings(algorithm).keys()


def _clashes(config: Config, algorithm: type[Algorithm]) -> Iterator[tuple[str, str, str]]:
    """The settings that this run cannot turn on, each with the flag that is in the way, and why."""
    algo = f"--algo {config.algo}"
    if algorithm.learns_from != "rollouts":
        yield "learners", algo, Excludes.USUAL
    if algorithm.learns_from == "dataset":
        yield "simulator", algo, Excludes.USUAL
        yield "population", algo, "nothing samples the episodes that rank members"
    if algorithm.learns_from == "dataset" or algorithm.synchronous:
        yield "ray", algo, Excludes.USUAL
    for name, excludes in declared(Excludes).items():
        for other, why in excludes.reasons.items():
            if _is_on(config, other):
                yield name, flag(other), why
    if "compile" not in used_settings(algorithm):
        yield "compile", algo, Excludes.USUAL
    yield from (("compile", other, Excludes.USUAL) for other in compile_obstacles(config))


def _is_on(config: Config, name: str) -> bool:
    return is_set(config, name) and bool(getattr(config, name))


def check_combination(config: Config, algorithm: type[Algorithm], policy_map: PolicyMap) -> None:
    """Refuses what does not suit the env's agents and spaces."""
    for layout in policy_map.layouts:
        if refusal := algorithm.refusal(layout, config):
            raise SettingsError(f"--algo {config.algo} {refusal}")
    if config.self_play and len(policy_map.agents) < 2:
        raise SettingsError(f"--self-play needs two sides, but {config.env} has one agent")
    if config.any_dataset and policy_map.agents:
        named = "--dataset" if config.dataset else "--imitate"
        raise SettingsError(f"{named} holds one agent's episodes, but {config.env} has many")
    if config.symmetry:
        if len(policy_map.roles) > 1 or policy_map.layouts[0].global_parts:
            raise SettingsError(
                "--symmetry mirrors one kind of agent's own observation, so it takes no separate policies, "
                f"and no central critic, as --algo {config.algo} has here"
            )
        Mirror(config, policy_map.layouts[0]).check()
    for_teams = [flag(name) for name in having(Trait.FOR_TEAMS) if is_set(config, name)]
    if config.critic == "central":
        is_fixed = "critic" in fixed_settings(algorithm)
        for_teams.append(f"--algo {config.algo}" if is_fixed else "--critic central")
    if for_teams and not policy_map.agents:
        raise SettingsError(
            f"{for_teams[0]} is for PettingZoo envs and tuples of agents, but {config.env} has one agent"
        )


def check_placement(config: Config) -> None:
    """Refuses what does not suit the devices and workers, once those are worked out."""
    if config.cuda_graphs and "cpu" in (config.device, *config.inference_devices):
        raise SettingsError("--cuda-graphs needs the learner and inference on a GPU")
    if config.compile and config.device != "cpu":
        raise SettingsError("--compile is for a learner on a CPU; on a GPU, the update is a CUDA graph")
    if config.inference == "local" and (config.inference_workers or 1) > 1 and not config.serial:
        raise SettingsError(
            "--inference-workers counts central processes; leave it out with --inference local"
        )
    if (config.inference_workers or 0) > (workers := config.num_workers or 1):
        raise SettingsError(f"--inference-workers may be {workers} at most: one for each worker")


def check_extra_fields(
    config: Config, policy_map: PolicyMap, of_each_role: list[Fields], carried: Fields
) -> None:
    """An algorithm's extra fields share the slots, and the replay, with all others."""
    if any(fields != of_each_role[0] for fields in of_each_role):
        raise SettingsError(f"--algo {config.algo} must give every policy extra fields of the same shapes")
    taken = {
        *trajectory_fields(policy_map, resets_in_step=True, self_play=True, info_keys=config.info_keys),
        *ADDED_LATER,
    }
    for name in carried.keys() & taken - {"state"}:
        raise SettingsError(
            f"--algo {config.algo} has a policy that carries {name!r}, but that name is taken"
        )
    for name in of_each_role[0].keys() & {*taken, *carried}:
        raise SettingsError(f"--algo {config.algo} has an extra field {name!r}, but that name is taken")
