"""The commands that use a run's policy. They import torch late, so that --help need not wait for it."""

import json as json_format
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import arg

from axiomrl.cli.flags import NoCode
from axiomrl.config.extras import load_feature
from axiomrl.config.settings import Config
from axiomrl.config.types import check_episodes
from axiomrl.errors import SettingsError, printable
from axiomrl.shared.task_scores import split_by_task

if TYPE_CHECKING:
    from axiomrl.storage.checkpoints import Checkpoint

Stochastic = Annotated[bool, arg(help="Sample the actions, instead of acting greedily.")]
Best = Annotated[bool, arg(help="Take the best checkpoint, instead of the latest.")]
Seed = Annotated[int, arg(help="The seed of the envs and of sampled actions.")]
Env = Annotated[str, arg(help="Play this env, which has the same spaces, instead of the run's own.")]
Autoreset = Annotated[str, arg(help="The autoreset mode of a vector env, if neither it nor the run has one.")]
EnvKwargs = Annotated[str, arg(help="Keyword arguments for the env, as JSON, on top of the run's own.")]
Task = Annotated[str, arg(help="Play only this one of the run's tasks.")]
Opponent = Annotated[str, arg(help="Who plays the other side: random, or a run. The sides take turns.")]
Member = Annotated[int | None, arg(help="Take this member of a population, instead of its best.")]
RefusesCode = Annotated[NoCode, arg(help="Refuse code that the run names, unless this command names it too.")]
TrustsCode = Annotated[bool, arg(help="Run the code that somebody else's run names.")]


def evaluate_run(
    run: Path,
    /,
    episodes: int = 10,
    stochastic: Stochastic = False,
    best: Best = False,
    seed: Seed = 0,
    env: Env = "",
    opponent: Opponent = "",
    member: Member = None,
    json: bool = False,
    no_code: RefusesCode = False,
    trust_code: TrustsCode = False,
    env_kwargs: EnvKwargs = "{}",
    csv: Path | None = None,
    autoreset: Autoreset = "auto",
    task: Task = "",
) -> None:
    """Plays episodes with a run's policy, and prints their mean return.

    Args:
        run: A run's folder, a checkpoint file, hf://NAME, or a folder of runs.
        episodes: The number of episodes to play.
        json: Print the result as a JSON object. A folder of runs gives a list of objects.
        csv: A CSV file to write, with one row for each episode.
    """
    check_episodes(episodes, seed)
    _use_one_thread()
    from axiomrl.experiment.playing.scoring import evaluate

    with redirect_stdout(sys.stderr):  # what an env prints must not mix with the result
        result = evaluate(
            run, episodes, stochastic=stochastic, best=best, seed=seed, env=env, env_kwargs=env_kwargs,
            opponent=opponent, member=member, csv=csv, no_code=no_code, trust_code=trust_code,
            autoreset=autoreset, task=task,
        )  # fmt: skip
    results = result if isinstance(result, list) else [result]
    print(json_format.dumps(result) if json else "\n".join(map(_in_words, results)))


def play_run(
    run: Path,
    /,
    video: Path | None = None,
    episodes: int = 1,
    stochastic: Stochastic = False,
    best: Best = False,
    seed: Seed = 0,
    env: Env = "",
    opponent: Opponent = "",
    member: Member = None,
    no_code: RefusesCode = False,
    trust_code: TrustsCode = False,
    env_kwargs: EnvKwargs = "{}",
    autoreset: Autoreset = "auto",
    task: Task = "",
) -> None:
    """Shows a run's policy in a window, or writes a video of it.

    Args:
        run: A run's folder, a checkpoint file, or hf://NAME.
        video: An .mp4 or .gif file to write, in place of the window.
        episodes: The number of episodes to play.
    """
    if video and video.suffix.lower() not in (".mp4", ".gif"):
        raise SettingsError(f"--video must end in .mp4 or .gif, not {video.name}")
    check_episodes(episodes, seed)
    consent = Config(no_code=no_code, trust_code=trust_code)
    checkpoint = _open(run, best, member, consent, env, env_kwargs, task)
    from axiomrl.experiment.playing.play import play
    from axiomrl.experiment.playing.scoring import open_opponent, with_autoreset

    checkpoint = with_autoreset(checkpoint, autoreset)
    screen = partial(load_feature("video"), video) if video else load_feature("window")
    for episode in play(checkpoint, screen, episodes, stochastic, seed, open_opponent(opponent, consent)):
        print(f"Return {episode.episode_return:,.2f} in {episode.length:,} steps.")
    if video:
        print(f"Wrote {video}.")


def export_run(
    run: Path,
    /,
    output: Path,
    best: Best = False,
    policy: str = "",
    member: Member = None,
    no_code: RefusesCode = False,
    trust_code: TrustsCode = False,
    value: bool = False,
    distribution: bool = False,
    task: str = "",
) -> None:
    """Writes a run's greedy policy as a file that needs no AxiomRL, and checks the file.

    Args:
        run: A run's folder, a checkpoint file, or hf://NAME.
        output: An .onnx file, or a .pt2 one for torch.export.
        policy: Export only this policy, or the policy of this agent. By default each policy gets a file.
        value: Also output the critic's value. The inputs then include what only the critic sees.
        distribution: Also output the probabilities of discrete actions, and the mean and std of Box actions.
        task: Write a file for this task alone, which then takes no `task` input.
    """
    checkpoint = _open(run, best, member, Config(no_code=no_code, trust_code=trust_code), env=None)
    from axiomrl.experiment.playing.export import CHECKED_BATCHES, export
    from axiomrl.storage.evaluations import returns_by_way

    scored = returns_by_way(run, checkpoint.counters.steps) if member is None else {}
    roles = checkpoint.policy_map.roles
    if policy or len(roles) == 1:
        files = {checkpoint.policy_map.role_named(policy or None): output}
    else:
        files = {role: output.with_stem(f"{output.stem}-{name}") for role, name in enumerate(roles)}
    for role, file in files.items():
        deployed = export(checkpoint, file, role, value, distribution, scored, task)
        print(f"Wrote {file}, which acts as the live policy does on {sum(CHECKED_BATCHES)} observations.")
        inputs = printable(", ".join(deployed.input_names))
        print(f"Inputs: {inputs}. Outputs: {', '.join(deployed.output_names)}.")
    if scored.get("stochastic"):
        how = (
            "draw the action from its distribution"
            if distribution
            else "add --distribution, and draw from that"
        )
        print(f"It scored better by sampling. {_both_ways(scored)} `action` is greedy, so {how}.")
    elif scored:
        print(f"It scored best acting greedily, as `action` does. {_both_ways(scored)}")


def record_runs(
    runs: tuple[Path, ...],
    /,
    dataset: str,
    episodes: int = 100,
    stochastic: Stochastic = False,
    best: Best = False,
    seed: Seed = 0,
    member: Member = None,
    no_code: RefusesCode = False,
    trust_code: TrustsCode = False,
    task: Task = "",
    env: Env = "",
    env_kwargs: EnvKwargs = "{}",
) -> None:
    """Writes episodes of a run's policy as a dataset.

    Args:
        runs: A run's folder, a checkpoint file, or hf://NAME. Several runs take turns.
        dataset: A Minari id, such as hopper/expert-v0, or the name of an .npz file.
        episodes: The number of episodes, over all runs.
    """
    if not runs:
        raise SettingsError("name at least one run")
    check_episodes(episodes, seed)
    consent = Config(no_code=no_code, trust_code=trust_code)
    checkpoints = [_open(run, best, member, consent, env, env_kwargs, task) for run in runs]
    from axiomrl.experiment.playing.record import record

    returns = record(checkpoints, dataset, episodes, stochastic, seed)
    print(f"Wrote {dataset}: {len(returns):,} episodes with a mean return of {fmean(returns):,.2f}.")


def _open(
    run: Path,
    best: bool,
    member: int | None,
    consent: Config,
    env: str | None,
    env_kwargs: str = "{}",
    task: str = "",
) -> "Checkpoint":
    _use_one_thread()
    from axiomrl.experiment.playing.scoring import open_run

    return open_run(run, best, member, consent, env, env_kwargs, task)


def _use_one_thread() -> None:
    import torch

    torch.set_num_threads(1)  # the batches are small, and a run may be training beside this


def _both_ways(result: dict[str, Any]) -> str:
    greedy = f"{result['greedy_return']:,.2f}" if "greedy_return" in result else "no episode to its end"
    return f"It gets {greedy} greedily, and {result['sampled_return']:,.2f} by sampling."


def _in_words(result: dict[str, Any]) -> str:
    line = "Return {mean_return:,.2f} +/- {std_return:,.2f} over {episodes} episodes, after {steps:,} steps."
    if "run" in result:
        line = "{label}, seed {seed}: " + line
    if "win_rate" in result:
        line += " Won {win_rate:.1%}, lost {loss_rate:.1%}."
    lines = [line.format(**result)]
    if "sampled_return" in result and "greedy_return" in result:
        lines[0] += " " + _both_ways(result)
    elif result["stochastic"]:
        lines[0] += " Its actions were sampled."
    for name, value in result.items():
        if name.startswith("policy/"):
            lines.append(f"{name.split('/')[1]}: {value:,.2f}")
        elif name.startswith("info/"):
            lines.append(f"  {name}: {value:,.4g}")
    for task, own in split_by_task(result).items():
        line = "Task {task}: return {mean_return:,.6g} +/- {std_return:,.3g} over {episodes} episodes."
        lines.append(line.format(task=task, **own))
        lines += [f"  {name}: {value:,.4g}" for name, value in own.items() if name.startswith("info/")]
    return printable("\n".join(lines))
