"""Opens stored runs to play with, and evaluates them: what `axiomrl.evaluate` and the eval command do."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from axiomrl.config.code_paths import named_code
from axiomrl.config.settings import Config
from axiomrl.config.types import check_episodes, expanded
from axiomrl.device.threads import torch_threads
from axiomrl.errors import SettingsError
from axiomrl.experiment.analysis.curves import describe_runs, find_runs
from axiomrl.experiment.analysis.tables import Rows, Where, as_paths, write_csv
from axiomrl.experiment.playing import evaluation
from axiomrl.experiment.playing.evaluation import Opponent, on_evaluation_env, played_envs
from axiomrl.sampling.global_random import PrivateGlobals
from axiomrl.storage.checkpoints import Checkpoint, open_checkpoint
from axiomrl.storage.folder import RunFolder
from axiomrl.storage.hub import as_typed, local_path
from axiomrl.storage.sharing import refuse_withheld
from axiomrl.storage.trust import OF_ENVS, admit, settings_of_policies

log = logging.getLogger(__name__)


def evaluate(
    run: Where | Iterable[Where],
    episodes: int = 10,
    *,
    stochastic: bool = False,
    best: bool = False,
    seed: int = 0,
    env: Any = None,
    env_kwargs: dict[str, Any] | str | None = None,
    opponent: Where = "",
    member: int | None = None,
    csv: Where | None = None,
    no_code: bool = False,
    trust_code: bool = False,
    autoreset: str = "auto",
    task: str = "",
) -> Any:
    """Plays episodes with a run's policy.

    Args:
        run: A Run, its folder, a checkpoint file or hf://NAME; or a folder of runs, or a list of runs.
        episodes: How many to play with each.
        stochastic: Only draw actions. By default the result is of the likeliest actions, and a policy that
            samples also gets a `sampled_return`.
        best: Take the best checkpoint, and not the latest.
        seed: Of the envs and of the draws.
        env: Another env with the same spaces.
        env_kwargs: For the env's constructor, on top of the run's own.
        opponent: "random", or a run, to play the other side.
        member: Of a population, in place of its best.
        csv: A file to write, with one row for each episode.
        no_code: Refuse any code that the run names, even if you made the run.
        trust_code: Run that code, although somebody else made the run.
        autoreset: The mode of a vector env that declares none, if the run does not state it.
        task: The one of the run's `tasks` to play. By default each is played, unless `env` is given.

    Returns:
        A dict of `mean_return`, `std_return`, `mean_length`, `info/KEY` and more. For several runs, a list of
        those, each with its `run`, `label`, `env` and `seed`.
    """
    check_episodes(episodes, seed)
    if csv and not expanded(Path(csv)).parent.is_dir():
        raise SettingsError(f"cannot write {csv}: there is no such folder")
    paths = as_paths(run)
    is_one = isinstance(run, str | os.PathLike) and not _holds_runs(paths[0])
    runs = {paths[0]: {}} if is_one else describe_runs(find_runs(paths))
    consent = Config(no_code=no_code, trust_code=trust_code)
    results: Rows = []
    rows: Rows = []
    for path, columns in runs.items():
        checkpoint = open_run(path, best, member, consent, env or "", env_kwargs, task)
        checkpoint = with_autoreset(checkpoint, autoreset)
        # The batches are small, and on a busy machine more threads would only wait for each other.
        with PrivateGlobals(seed).active(), torch_threads(1):
            rival = open_opponent(os.fspath(opponent), consent)
            if stochastic:
                played = {True: evaluation.evaluate(checkpoint, episodes, True, seed, opponent=rival)}
            else:
                played = evaluation.evaluate_both_ways(checkpoint, episodes, seed, opponent=rival)
        way = min(played)  # greedy, unless that was not asked for or got stuck
        results.append(columns | evaluation.summed_up(played, checkpoint)[way])
        for number, episode in enumerate(played[way] if csv else ()):
            own: dict[str, Any] = {
                "steps": checkpoint.counters.steps,
                "episode": number,
                "return": episode.episode_return,
                "length": episode.length,
            }
            own |= {"task": episode.task} if episode.task else {}
            rows.append(columns | own | {f"info/{key}": value for key, value in episode.info.items()})
    if csv:
        write_csv(csv, rows)
    return results[0] if is_one else results


def _holds_runs(path: Path) -> bool:
    folder = RunFolder(local_path(path))
    return (
        folder.path.is_dir() and not folder.checkpoints.is_dir() and any(folder.path.glob("*/**/config.yaml"))
    )


def open_run(
    run: str | Path,
    best: bool,
    member: int | None,
    consent: Config,
    env: Any,
    env_kwargs: Any = None,
    task: str = "",
) -> Checkpoint:
    """Vets the code that playing will run. `env` replaces the run's own. With None, no env will be made."""
    run = as_typed(run)
    checkpoint = open_checkpoint(run, best)
    given = Config(env_kwargs=env_kwargs).env_kwargs
    kept = {key: value for key, value in checkpoint.config.env_kwargs.items() if key not in given}
    replaced = [] if not env else ["env"] if task else ["env", "tasks"]
    of_envs = [] if env is None else [name for name in OF_ENVS if name not in replaced]
    names = [*of_envs, *settings_of_policies(checkpoint)]
    checkpoint = admit(checkpoint, consent, run, names, checkpoint.config.replace(env_kwargs=kept))
    checkpoint = checkpoint.of_member(member)
    if of_envs:
        checkpoint.stored_code.stand_in(OF_ENVS)
        named: dict[str, list[str]] = {"env": []} | named_code(
            checkpoint.config
        )  # an id names no file, but may have loaded some
        edited = checkpoint.stored_code.edited({name: named[name] for name in of_envs if name in named})
        if files := sorted({name for names in edited.values() for name in names}):
            message = "Playing today's env, which has changed in %s since %s was trained."
            log.warning(message, ", ".join(files), run)
    config = checkpoint.config.replace(eval_env=env or None, eval_env_kwargs=given)
    config = on_evaluation_env(config, task)
    for played in played_envs(config) if of_envs else ():
        refuse_withheld(played.env_kwargs, run)
    return replace(checkpoint, config=config)


def with_autoreset(checkpoint: Checkpoint, mode: str) -> Checkpoint:
    """With `auto`, the checkpoint keeps the mode that its run stated, if any."""
    return (
        checkpoint
        if mode == "auto"
        else replace(checkpoint, config=checkpoint.config.replace(autoreset=mode))
    )


def open_opponent(name: str, consent: Config) -> Opponent:
    """Opens the opponent that `name` is: "random", a run, or empty for none."""
    if name.lower() == "random":
        return "random"
    return open_run(name, False, None, consent, env=None) if name else None
