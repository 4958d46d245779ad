"""The axiomrl-run command."""

import gc
import logging
from contextlib import ExitStack

from axiomrl import linux
from axiomrl.cli.flags import parse_flags
from axiomrl.cli.terminal import run_command
from axiomrl.config.settings import Config

log = logging.getLogger("axiomrl")


def main() -> None:
    with ExitStack() as cleanup:
        run_command(lambda: _train(parse_flags(), cleanup))


def _train(given: Config, cleanup: ExitStack) -> int:
    # Not at the top: --help and a mistyped flag should not wait for torch.
    gc.disable()  # imports make no garbage, and searching them for it slows both the start and the exit
    from axiomrl.runtime.processes.standby import Spare

    spare = cleanup.enter_context(Spare.unless(given.serial))
    from axiomrl.cli.view import progress_view, return_text
    from axiomrl.experiment.training import Training

    gc.freeze()
    gc.enable()
    linux.keep_freed_memory()
    with Training(given, spare) as training:
        if training.setup.planned:
            log.info("%s\nRun folder: %s", _describe(training.config), training.latest.dir)
        with progress_view(training.config, training.latest.seconds) as show:
            run = training.run(lambda _, metrics: show(metrics))
    log.info(
        "%s at %s steps after %.1f s of training, with return %s.",
        run.status.capitalize(), f"{run.steps:,}", run.seconds, return_text(run.episode_return),
    )  # fmt: skip
    if run.steps and run.episode_return is None and not training.config.is_offline:
        log.info("There is a return only once every env has ended an episode, since short ones end first.")
    return 128 + training.interruption.signal if training.interruption.signal else 0


def _describe(config: Config) -> str:
    if config.is_offline:
        return f"Training {config.algo} on the dataset {config.dataset}, device {config.device}."
    workers = f"{config.num_workers} worker{'s' * (config.num_workers != 1)}"
    where = "in one process" if config.serial else f"on {workers} with {config.inference} inference"
    if config.simulator:
        where = "in one simulator" if config.learners == 1 else f"in {config.learners} simulators"
    where = f"on each node of the Ray at {config.ray}" if config.ray else where
    what = f"the tasks {', '.join(config.tasks)}" if config.tasks else config.env
    return f"Training {config.algo} on {what}: {config.num_envs} envs {where}, device {config.device}."


if __name__ == "__main__":
    main()
