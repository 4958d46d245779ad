"""The axiomrl command: everything but training."""

import sys
from collections.abc import Callable
from typing import Annotated

import tyro
from pydantic import TypeAdapter

from axiomrl.cli.bench import run_bench
from axiomrl.cli.many_runs import compare_runs, plot_runs, run_sweep
from axiomrl.cli.one_run import evaluate_run, export_run, play_run, record_runs
from axiomrl.cli.push import push_run
from axiomrl.cli.terminal import run_command
from axiomrl.config.settings import Config
from axiomrl.config.types import AsTyped
from axiomrl.errors import SettingsError, printable

# As the training flags take them: 1e3 and 1_000 too.
WHOLE_NUMBER = tyro.constructors.PrimitiveConstructorSpec[int](
    nargs=1,
    metavar="N",
    instance_from_str=lambda words: TypeAdapter(Annotated[int, AsTyped]).validate_python(words[0]),
    is_instance=lambda value: isinstance(value, int),
    str_from_instance=lambda value: [str(value)],
)


def main() -> None:
    run_command(_dispatch)


def _dispatch() -> int:
    if sys.argv[1:2] == ["bench"]:  # it has a parser of its own, for the training flags
        run_bench()
        return 0
    about = "Works with runs and envs. axiomrl-run trains."
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(lambda info: WHOLE_NUMBER if info.type is int else None)
    code = tyro.extras.subcommand_cli_from_dict(
        COMMANDS, prog="axiomrl", description=about, registry=registry
    )
    return code or 0


def check_env(
    env: str,
    /,
    env_kwargs: str = "{}",
    wrappers: tuple[str, ...] = (),
    vectorize: str = "auto",
    steps: int = 1000,
    autoreset: str = "auto",
    mask_key: str = "auto",
    max_seconds: float = 20,
) -> int:
    """Steps an env at random, and reports API faults, values outside its spaces and the cost of a step.

    Args:
        env: A Gymnasium id, module:Id-v0, module:callable or file.py:callable.
        env_kwargs: Keyword arguments for the env, as JSON.
        wrappers: Wrappers to put around the env, as module:callable or file.py:callable.
        vectorize: With native, check the env's vector implementation. With auto, prefer a single env.
        steps: How many steps to take.
        autoreset: next-step, same-step or disabled, for a vector env that declares none.
        mask_key: The key of the action mask, or the method that returns it. With none, no mask is used.
        max_seconds: Stop early after this many seconds.
    """
    if steps < 1 or not 0 < max_seconds < 1e8:
        raise SettingsError("--steps must be 1 or more, and --max-seconds a time above 0")
    from axiomrl.experiment.checking import check_thoroughly

    settings = Config(
        env=env,
        env_kwargs=env_kwargs,
        wrappers=wrappers,
        vectorize=vectorize,
        autoreset=autoreset,
        mask_key=mask_key,
    )
    findings = check_thoroughly(settings, steps, max_seconds)
    faults = (f"fault: {fault}" for fault in findings.faults.values())
    print(*map(printable, [*findings.facts, *faults]), sep="\n")
    print(f"Faults found: {len(findings.faults) or 'none'}.")
    return 1 if findings.faults else 0


COMMANDS: dict[str, Callable[..., int | None]] = {
    "eval": evaluate_run,
    "play": play_run,
    "plot": plot_runs,
    "compare": compare_runs,
    "sweep": run_sweep,
    "export": export_run,
    "record": record_runs,
    "push": push_run,
    "check": check_env,
    "bench": run_bench,
}

if __name__ == "__main__":
    main()
