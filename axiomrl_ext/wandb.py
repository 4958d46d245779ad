"""Logs a run to Weights & Biases. A resumed run continues the same one there."""

import uuid
from typing import Any

import wandb

from axiomrl.errors import SettingsError
from axiomrl.experiment.callbacks import Callback, LiveRun, Metrics
from axiomrl.storage.evaluations import as_scalars
from axiomrl.storage.sharing import public_settings
from axiomrl.storage.videos import Video

# Or it sends the command line, which may hold secrets, the script, this machine's name and its folders.
NO_METADATA: dict[str, Any] = {
    "x_disable_meta": True,
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
    "host": "",
}


class WandB(Callback):
    """Logs a run's settings, reports, evaluations and videos to Weights & Biases."""

    _run: Any = None

    def on_start(self, run: LiveRun) -> None:
        id_file = run.dir / "wandb-id"
        if not id_file.exists():
            id_file.write_text(uuid.uuid4().hex)
        try:
            self._run = wandb.init(
                project=run.config.wandb,
                name=run.dir.name,
                id=id_file.read_text(),
                resume="allow",
                reinit="create_new",  # a run that the user has open stays theirs
                dir=run.dir,
                config=public_settings(run.config),
                settings=wandb.Settings(console="off", **NO_METADATA),  # the live view needs the terminal
            )
        except wandb.Error as error:
            raise SettingsError(f"Weights & Biases: {error}\nLog in, or set WANDB_MODE=offline.") from None
        # Its own step only grows, but evaluations come late, and a recovery goes back.
        self._run.define_metric("*", step_metric="steps")

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        self._log({name: value for name, value in metrics.items() if value is not None})

    def on_evaluation(self, run: LiveRun, result: Metrics) -> None:
        self._log({"steps": result["steps"]} | as_scalars(result))

    def on_video(self, run: LiveRun, video: Video) -> None:
        self._log({"steps": video.steps, video.tag: wandb.Video(str(video.file), format="gif")})

    def on_end(self, run: LiveRun) -> None:
        if self._run:
            self._run.finish(exit_code=int(run.status == "failed"))

    def _log(self, values: Metrics) -> None:
        if self._run:
            self._run.log(values)
