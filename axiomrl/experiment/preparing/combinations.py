"""The features that do not go together. Each pair is refused by name, before anything starts."""

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config, flag
from axiomrl.envs.policy_map import PolicyMap
from axiomrl.errors import SettingsError


def check_settings(config: Config, algorithm: type[Algorithm]) -> None:
    """What can be told without the env."""
    for name, value in algorithm.requires.items():
        if (given := getattr(config, name)) != value:
            needs = f"needs {flag(name)} {value}, not {given}" if value else f"does not take {flag(name)}"
            raise SettingsError(f"--algo {config.algo} {needs}")
    if algorithm.learns_from == "dataset" and not config.dataset:
        raise SettingsError(f"--algo {config.algo} needs --dataset; `axiomrl record` makes one")
    if config.dataset and algorithm.learns_from != "dataset":
        raise SettingsError(f"--dataset is for --algo bc and iql, not {config.algo}")
    in_use = {
        f"--algo {config.algo}": algorithm.learns_from != "rollouts",
        "--serial": config.serial,
        "--population": config.population > 1,
        "--cuda-graphs": config.cuda_graphs,
    }
    _refuse_beside("--learners", config.learners > 1, in_use)
    in_use = {
        f"--algo {config.algo}": algorithm.synchronous or algorithm.learns_from == "dataset",
        "--serial": config.serial,
        "--deterministic": config.deterministic,
        "--self-play": config.self_play,
    }
    _refuse_beside("--ray", bool(config.ray), in_use)


def _refuse_beside(feature: str, is_on: bool, others: dict[str, bool]) -> None:
    for other, is_used in others.items():
        if is_on and is_used:
            raise SettingsError(f"{feature} and {other} do not go together; docs/features.md says what does")


def check_combination(config: Config, algorithm: type[Algorithm], policy_map: PolicyMap) -> None:
    for layout in policy_map.layouts:
        if refusal := algorithm.refusal(layout, config):
            raise SettingsError(f"--algo {config.algo} {refusal}")
    alone = f"but {config.env} has one agent"
    central = f"--algo {config.algo}" if algorithm.requires.get("critic") == "central" else "--critic central"
    refusals: dict[str, object] = {
        f"{central} is for PettingZoo envs, {alone}": config.critic == "central" and not policy_map.agents,
        f"--policies is for PettingZoo envs, {alone}": config.policies and not policy_map.agents,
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
        "--save-replay is for dqn, sac and td3": config.save_replay and algorithm.learns_from != "replay",
    }
    for message, applies in refusals.items():
        if applies:
            raise SettingsError(message)
