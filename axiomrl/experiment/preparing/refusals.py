"""The settings that do not go together, each refused by name before anything starts."""

import re

from axiomrl.algorithms.parts.base import OPTIONAL, Algorithm, Source, find_algorithm
from axiomrl.algorithms.parts.compiling import obstacles
from axiomrl.config.settings import Config, flag
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from axiomrl.envs.spaces.layout import Fields
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.shared.slots import trajectory_fields

EVALUATED = ("mean_return", "std_return", "mean_length", "win_rate", "loss_rate")
# Fields that a row gets on its way to a gradient.
ADDED_LATER = ("valid", "column", "orders", "return", "advantage", "next", "priority", "ended", "final_row")


def check_settings(config: Config, algorithm: type[Algorithm]) -> None:
    """What can be told without the env."""
    for name, value in algorithm.requires.items():
        if (given := getattr(config, name)) != value:
            needs = f"needs {flag(name)} {value}, not {given}" if value else f"does not take {flag(name)}"
            raise SettingsError(f"--algo {config.algo} {needs}")
    for name in OPTIONAL:
        if getattr(config, name) != Config.model_fields[name].default and name not in algorithm.takes:
            takers = ", ".join(each for each in BUILT_IN_ALGORITHMS if name in find_algorithm(each).takes)
            raise SettingsError(f"--algo {config.algo} does not take {flag(name)}, which is for {takers}")
    if config.lr_schedule == "kl" and "kl_stop" in algorithm.unread:
        raise SettingsError(f"--algo {config.algo} has no divergence for --lr-schedule kl to steer by")
    if algorithm.learns_from == "dataset" and not config.dataset:
        raise SettingsError(f"--algo {config.algo} needs --dataset; `axiomrl record` makes one")
    if config.dataset and algorithm.learns_from != "dataset":
        raise SettingsError(f"--dataset is for --algo {_those_that_learn_from('dataset')}, not {config.algo}")
    if (config.eval_env or config.eval_env_kwargs) and not config.eval_every:
        raise SettingsError("--eval-env and --eval-env-kwargs need --eval-every")
    if (
        config.eval_envs or config.eval_target is not None or config.eval_metric != "mean_return"
    ) and not config.eval_every:
        raise SettingsError("--eval-envs, --eval-metric and --eval-target need --eval-every")
    envs = "|".join(["", *(re.escape(f"{name}/") for name in config.eval_envs)])
    if not re.fullmatch(rf"-?({envs})({'|'.join(EVALUATED)}|(info|policy)/.+)", config.eval_metric):
        raise SettingsError(
            f"--eval-metric {config.eval_metric} is none of {', '.join(EVALUATED)} and info/KEY, "
            "with or without the NAME/ of one of --eval-envs before it"
        )
    if config.dataset and "reward_clip" in config.schedules:
        raise SettingsError("--reward-clip takes no schedule with --dataset, whose rewards are clipped once")
    if (config.init_parts or config.reopen_exploration) and not config.init_from:
        raise SettingsError("--init-parts and --reopen-exploration need --init-from")
    if config.history > 1 and config.frame_stack > 1:
        raise SettingsError(
            "--history and --frame-stack do not go together: this env stacks its frames itself"
        )
    if config.dataset and algorithm.has_extra_fields():
        raise SettingsError(f"--algo {config.algo} has extra fields, which a dataset does not hold")
    in_use = {
        f"--algo {config.algo}": algorithm.learns_from != "rollouts",
        "--serial": config.serial,
        "--population": config.population > 1,
        "--cuda-graphs": bool(config.cuda_graphs),
    }
    _refuse_beside("--learners", config.learners > 1, in_use)
    in_use = {f"--algo {config.algo}": algorithm.learns_from == "dataset", "--self-play": config.self_play}
    _refuse_beside("--simulator", bool(config.simulator), in_use)
    in_use = {
        f"--algo {config.algo}": algorithm.synchronous or algorithm.learns_from == "dataset",
        "--serial": config.serial,
        "--deterministic": config.deterministic,
        "--self-play": config.self_play,
        "--simulator": bool(config.simulator),
    }
    _refuse_beside("--ray", bool(config.ray), in_use)
    _refuse_beside(
        "--hindsight",
        config.hindsight,
        {"--history": config.history > 1, "--simulator": bool(config.simulator)},
    )
    _refuse_beside("--compile", bool(config.compile), obstacles(algorithm, config))


def _refuse_beside(feature: str, is_on: bool, others: dict[str, bool]) -> None:
    for other, is_used in others.items():
        if is_on and is_used:
            raise SettingsError(f"{feature} and {other} do not go together; docs/features.md says what does")


def check_combination(config: Config, algorithm: type[Algorithm], policy_map: PolicyMap) -> None:
    """What depends on the env's agents and spaces."""
    for layout in policy_map.layouts:
        if refusal := algorithm.refusal(layout, config):
            raise SettingsError(f"--algo {config.algo} {refusal}")
    alone = f"but {config.env} has one agent"
    central = f"--algo {config.algo}" if algorithm.requires.get("critic") == "central" else "--critic central"
    refusals: dict[str, object] = {
        f"{central} is for PettingZoo envs, {alone}": config.critic == "central" and not policy_map.agents,
        f"--policies is for PettingZoo envs, {alone}": config.policies and not policy_map.agents,
        f"--team-reward is for PettingZoo envs, {alone}": config.team_reward and not policy_map.agents,
        f"--self-play needs two sides, {alone}": config.self_play and len(policy_map.agents) < 2,
        "--self-play and --population do not go together: members that play themselves cannot be ranked": (
            config.self_play and config.population > 1
        ),
        "--self-play and --deterministic do not go together; --serial alone repeats exactly": (
            config.self_play and config.deterministic
        ),
        f"--dataset holds one agent's episodes, but {config.env} has many": config.dataset
        and policy_map.agents,
        "--dataset and --population do not go together: nothing samples the episodes that rank members": (
            config.dataset and config.population > 1
        ),
        f"--save-replay is for {_those_that_learn_from('replay')}": (
            config.save_replay and algorithm.learns_from != "replay"
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise SettingsError(message)


def check_placement(config: Config) -> None:
    """What depends on the devices and workers, once those are worked out."""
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


def check_extra_fields(config: Config, policy_map: PolicyMap, of_each_role: list[Fields]) -> None:
    """An algorithm's extra fields share the slots, and the replay, with all others."""
    if any(each != of_each_role[0] for each in of_each_role):
        raise SettingsError(f"--algo {config.algo} must give every policy extra fields of the same shapes")
    taken = {*trajectory_fields(policy_map, 1, True), *ADDED_LATER}
    for name in of_each_role[0].keys() & taken:
        raise SettingsError(f"--algo {config.algo} has an extra field {name!r}, but that name is taken")


def _those_that_learn_from(source: Source) -> str:
    *others, last = (name for name in BUILT_IN_ALGORITHMS if find_algorithm(name).learns_from == source)
    return f"{', '.join(others)} and {last}"
