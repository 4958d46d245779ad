"""Shows a run's progress in a Jupyter notebook."""

import sys
from typing import Any

from axiomrl.experiment.callbacks import Callback, Metrics
from axiomrl.experiment.live_run import LiveRun
from axiomrl.storage.folder import RunFolder, read_lines
from axiomrl.storage.summary import curve_html


def notebook_progress() -> list[Callback]:
    """Nothing outside of a kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return [NotebookProgress()] if hasattr(shell, "kernel") else []


class NotebookProgress(Callback):
    """Keeps one output of the cell up to date."""

    def on_start(self, run: LiveRun) -> None:
        self._lines = [line for line in read_lines(RunFolder(run.dir).metrics) if line["steps"] <= run.steps]
        self._output = sys.modules["IPython"].display.display(
            self._shown("Starting..."), raw=True, display_id=True
        )

    def on_report(self, run: LiveRun, metrics: Metrics) -> None:
        self._lines.append({name: metrics[name] for name in ("steps", "episode_return")})
        score = "-" if metrics["episode_return"] is None else f"{metrics['episode_return']:,.2f}"
        speed = f"{metrics['steps_per_second']:,.0f} steps/s"
        self._output.update(
            self._shown(f"{run.steps:,} of {run.config.total_steps:,} steps | return {score} | {speed}"),
            raw=True,
        )

    def on_end(self, run: LiveRun) -> None:
        self._output.update(
            self._shown(f"{run.status.capitalize()} at {run.steps:,} steps, in {run.dir}"), raw=True
        )

    def _shown(self, text: str) -> dict[str, Any]:
        return {"text/plain": text, "text/html": curve_html(text, self._lines)}
