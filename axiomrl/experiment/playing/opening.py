"""Opens a stored run to play with, and vets the code that this will run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from axiomrl.config.settings import Config
from axiomrl.experiment.playing.agent import settings_of_policies
from axiomrl.experiment.playing.evaluation import Opponent, on_evaluation_env
from axiomrl.experiment.trust import OF_ENVS, vet_code
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint


def open_run(
    run: Path, best: bool, member: int | None, no_code: bool, env: Any, env_kwargs: Any = None
) -> Checkpoint:
    """`env` is another than the run's own, or empty for that, or None if no env will be made."""
    checkpoint = open_checkpoint(run, best, no_code).of_member(member)
    of_envs = [] if env is None else [name for name in OF_ENVS if not (env and name == "env")]
    vet_code(checkpoint.config, [*of_envs, *settings_of_policies(checkpoint)], run, no_code)
    given = Config(env_kwargs=env_kwargs).env_kwargs
    config = checkpoint.config.replace(eval_env=env or None, eval_env_kwargs=given)
    return replace(checkpoint, config=on_evaluation_env(config))


def open_opponent(name: str, no_code: bool) -> Opponent:
    """Opens the opponent that `name` is: "random", a run, or empty for none."""
    if name.lower() == "random":
        return "random"
    return open_run(Path(name), False, None, no_code, env=None) if name else None
