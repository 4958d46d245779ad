"""The commands that use a run's policy. They import torch late, so that --help need not wait for it."""

import json as json_format
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from axiomrl.cli.flags import NoCode
from axiomrl.config.extras import load_feature
from axiomrl.errors import SettingsError

if TYPE_CHECKING:
    from axiomrl.experiment.playing.evaluation import Opponent
    from axiomrl.storage.checkpoints import Checkpoint

MOST_EPISODES = 100_000_000


def evaluate_run(
    run: Path,
    /,
    episodes: int = 10,
    stochastic: bool = False,
    best: bool = False,
    seed: int = 0,
    env: str = "",
    opponent: str = "",
    member: int | None = None,
    json: bool = False,
    no_code: NoCode = False,
) -> int:
    """Plays episodes with a run's policy, and prints their mean return.

    Args:
        run: A run's folder, or a checkpoint file.
        episodes: How many to play.
        stochastic: Sample actions, instead of taking the likeliest.
        best: Take the best checkpoint, instead of the latest.
        seed: The seed of the envs and of the sampling.
        env: Another env with the same spaces, or the new place of the env's file.
        opponent: random, or a run, to play the other side. The sides take turns.
        member: Of a population, in place of its best.
        json: Print one JSON object.
        no_code: Refuse any code that the run names, and that this command does not.
    """
    checkpoint = _open(run, best, member, no_code, env, episodes, seed)
    from axiomrl.experiment.playing.evaluation import evaluate, summed_up

    with redirect_stdout(sys.stderr):  # what an env prints must not mix with the result
        result = summed_up(
            evaluate(checkpoint, episodes, stochastic, seed, opponent=_opponent(opponent, no_code)),
            checkpoint,
        )
    plain = "Return {mean_return:,.2f} +/- {std_return:,.2f} over {episodes} episodes, after {steps:,} steps."
    plain += " Won {win_rate:.1%}, lost {loss_rate:.1%}." * bool(opponent)
    roles = [f"{name.split('/')[1]}: {value:,.2f}" for name, value in result.items() if "/" in name]
    print(json_format.dumps(result) if json else "\n".join([plain.format(**result), *roles]))
    return 0


def play_run(
    run: Path,
    /,
    video: Path | None = None,
    episodes: int = 1,
    stochastic: bool = False,
    best: bool = False,
    seed: int = 0,
    env: str = "",
    opponent: str = "",
    member: int | None = None,
    no_code: NoCode = False,
) -> int:
    """Shows a run's policy in a window, or films it.

    Args:
        run: A run's folder, or a checkpoint file.
        video: An .mp4 or .gif file to write, in place of the window.
        episodes: How many to play.
        stochastic: Sample actions, instead of taking the likeliest.
        best: Take the best checkpoint, instead of the latest.
        seed: The seed of the env and of the sampling.
        env: Another env with the same spaces, or the new place of the env's file.
        opponent: random, or a run, to play the other side. The sides take turns.
        member: Of a population, in place of its best.
        no_code: Refuse any code that the run names, and that this command does not.
    """
    if video and video.suffix.lower() not in (".mp4", ".gif"):
        raise SettingsError(f"--video must end in .mp4 or .gif, not {video.name}")
    checkpoint = _open(run, best, member, no_code, env, episodes, seed)
    from axiomrl.experiment.playing.play import play

    screen = partial(load_feature("video"), video) if video else load_feature("window")
    for episode in play(checkpoint, screen, episodes, stochastic, seed, _opponent(opponent, no_code)):
        print(f"Return {episode.episode_return:,.2f} in {episode.length:,} steps.")
    if video:
        print(f"Wrote {video}.")
    return 0


def export_run(
    run: Path,
    /,
    output: Path,
    best: bool = False,
    policy: str = "",
    member: int | None = None,
    no_code: NoCode = False,
    value: bool = False,
    distribution: bool = False,
) -> int:
    """Writes a run's greedy policy as a file that needs no AxiomRL, and checks it.

    Args:
        run: A run's folder, or a checkpoint file.
        output: An .onnx file, or a .pt2 one for torch.export.
        best: Take the best checkpoint, instead of the latest.
        policy: One of several, or an agent that it plays. Otherwise each gets a file, with its name added.
        member: Of a population, in place of its best.
        no_code: Refuse any code that the run names, and that this command does not.
        value: Also give the critic's value. The file then takes what only the critic sees, too.
        distribution: Also give the probabilities of choices, and the mean and std of Box actions.
    """
    checkpoint = _open(run, best, member, no_code, env=None)
    from axiomrl.experiment.playing.export import CHECKED_BATCHES, export

    roles = checkpoint.policy_map.roles
    if policy or len(roles) == 1:
        files = {checkpoint.policy_map.role_named(policy or None): output}
    else:
        files = {role: output.with_stem(f"{output.stem}-{name}") for role, name in enumerate(roles)}
    for role, file in files.items():
        deployed = export(checkpoint, file, role, value, distribution)
        print(f"Wrote {file}, which acts as the live policy does on {sum(CHECKED_BATCHES)} observations.")
        print(f"Inputs: {', '.join(deployed.input_names)}. Outputs: {', '.join(deployed.output_names)}.")
    return 0


def record_runs(
    runs: tuple[Path, ...],
    /,
    dataset: str,
    episodes: int = 100,
    stochastic: bool = False,
    best: bool = False,
    seed: int = 0,
    member: int | None = None,
    no_code: NoCode = False,
) -> int:
    """Writes episodes of a run's policy as a Minari dataset.

    Args:
        runs: A run's folder, or a checkpoint file. Several take turns.
        dataset: Its id, such as hopper/expert-v0.
        episodes: How many in all.
        stochastic: Sample actions, instead of taking the likeliest.
        best: Take the best checkpoint, instead of the latest.
        seed: The seed of the env and of the sampling.
        member: Of a population, in place of its best.
        no_code: Refuse any code that the run names, and that this command does not.
    """
    if not runs:
        raise SettingsError("name at least one run")
    checkpoints = [_open(run, best, member, no_code, "", episodes, seed) for run in runs]
    from axiomrl.experiment.playing.record import record

    returns = record(checkpoints, dataset, episodes, stochastic, seed)
    print(f"Wrote {dataset}: {len(returns):,} episodes with a mean return of {fmean(returns):,.2f}.")
    return 0


def _opponent(name: str, no_code: bool) -> "Opponent":
    if name.lower() == "random":
        return "random"
    return _open(Path(name), False, None, no_code, env=None) if name else None


def _open(
    run: Path,
    best: bool,
    member: int | None,
    no_code: bool,
    env: str | None,
    episodes: int = 1,
    seed: int = 0,
) -> "Checkpoint":
    """`env` is another than the run's own, or empty for that, or None if no env will be made."""
    if not (1 <= episodes <= MOST_EPISODES and 0 <= seed < 2**32):
        raise SettingsError(
            f"--episodes must be from 1 to {MOST_EPISODES:,}, and --seed from 0 to 4294967295"
        )
    import torch

    from axiomrl.experiment.playing.agent import settings_of_policies
    from axiomrl.experiment.playing.evaluation import on_evaluation_env
    from axiomrl.experiment.preparing.trust import OF_ENVS, vet_code
    from axiomrl.storage.checkpoints import open_checkpoint

    torch.set_num_threads(1)  # the batches are small, and a run may be training beside this
    checkpoint = open_checkpoint(run, best).of_member(member)
    of_envs = [] if env is None else [name for name in OF_ENVS if not (env and name == "env")]
    vet_code(checkpoint.config, [*of_envs, *settings_of_policies(checkpoint)], run, no_code)
    config = checkpoint.config.replace(eval_env=env or None, eval_env_kwargs={})
    return replace(checkpoint, config=on_evaluation_env(config))
