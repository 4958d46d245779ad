"""The features that do not go together. Each pair is refused by name, before anything starts."""

from axiomrl.algorithms import ActorCritic
from axiomrl.config.settings import Config, flag
from axiomrl.envs.roster import Roster
from axiomrl.errors import SettingsError


def check_combination(config: Config, algorithm: type[ActorCritic], roster: Roster) -> None:
    for name, value in algorithm.requires.items():
        if getattr(config, name) != value:
            raise SettingsError(
                f"--algo {config.algo} needs {flag(name)} {value}, not {getattr(config, name)}"
            )
    alone = f"but {config.env} has one agent"
    central = f"--algo {config.algo}" if "critic" in algorithm.requires else "--critic central"
    refusals = {
        f"{central} is for PettingZoo envs, {alone}": config.critic == "central" and not roster.agents,
        f"--policies is for PettingZoo envs, {alone}": config.policies and not roster.agents,
        f"--self-play needs two sides, {alone}": config.self_play and len(roster.agents) < 2,
        "--self-play and --population do not go together: members that play themselves cannot be ranked": (
            config.self_play and config.population > 1
        ),
        "--self-play and --deterministic do not go together; --serial alone repeats exactly": (
            config.self_play and config.deterministic
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise SettingsError(message)
