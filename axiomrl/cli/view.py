"""Shows a run's progress: a live panel in a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from axiomrl import linux
from axiomrl.cli.terminal import say
from axiomrl.config.settings import Config
from axiomrl.errors import printable
from axiomrl.runtime.profiling import bottleneck
from axiomrl.shared.stop_signals import silence
from axiomrl.shared.task_scores import task_returns
from axiomrl.shared.telemetry import STAGES

Metrics = dict[str, Any]
PLAIN_LINE_SECONDS = 5
BAR_WIDTH = 30


@contextmanager
def progress_view(config: Config, seconds_before: float) -> Iterator[Callable[[Metrics], None]]:
    """Gives the function that shows a report."""
    console = Console()
    if not console.is_terminal or config.serial:  # a debugger needs the terminal to itself
        yield _plain_lines(config, seconds_before)
        return
    with Live(Text("Starting..."), console=console, auto_refresh=False) as live:
        live.refresh()

        def show(metrics: Metrics) -> None:
            try:
                live.update(panel(config, metrics, seconds_before), refresh=True)
            except OSError:  # the terminal has hung up
                silence(sys.stdout)

        yield show


def panel(config: Config, metrics: Metrics, seconds_before: float) -> Panel:
    """The terminal's view of one report. `seconds_before` were trained in earlier starts."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    steps = metrics["steps"]
    table.add_row("progress", _bar(steps / config.total_steps), f"{steps:,} of {config.total_steps:,} steps")
    table.add_row("time", f"{_clock(metrics['seconds'])}, {_time_left(config, metrics, seconds_before)} left")
    episode_return = Text(return_text(metrics["episode_return"]), "bold")
    table.add_row("return", episode_return, f"{metrics['episodes']:,} episodes")
    for label, value in _standings(metrics).items():
        table.add_row(Text(printable(label)), value)
    table.add_row("speed", _rate(metrics, "steps"), _rate(metrics, "frames"))
    stale = f"{metrics['stale_steps']:,} steps too stale"
    table.add_row("policy lag", f"{metrics['policy_lag']:.1f} batches", stale)
    for stage, share in _busy(metrics).items():
        table.add_row(stage, _bar(share), f"{share:.0%} busy")
    table.add_row("bottleneck", bottleneck(_busy(metrics), config, linux.granted_cpus()))
    return Panel(
        table, title=Text(printable(f"{config.algo} on {config.env.rpartition(':')[2]}")), expand=False
    )


def _plain_lines(config: Config, seconds_before: float) -> Callable[[Metrics], None]:
    due = 0.0

    def show(metrics: Metrics) -> None:
        nonlocal due
        if monotonic() < due:
            return
        due = monotonic() + PLAIN_LINE_SECONDS
        parts = [
            f"{metrics['steps']:,} steps",
            f"return {return_text(metrics['episode_return'])}",
            *(f"{label} {value}" for label, value in _standings(metrics).items()),
            _rate(metrics, "steps") + (f" ({_rate(metrics, 'frames')})" if config.frame_skip > 1 else ""),
            f"lag {metrics['policy_lag']:.1f}",
            "busy: " + " ".join(f"{stage} {share:.0%}" for stage, share in _busy(metrics).items()),
            f"bottleneck: {bottleneck(_busy(metrics), config, linux.granted_cpus())}",
            f"{_time_left(config, metrics, seconds_before)} left",
        ]
        say(" | ".join(parts), sys.stdout)

    return show


def return_text(episode_return: float | None) -> str:
    """A return as it is shown: a dash until an episode has ended."""
    return "-" if episode_return is None else f"{episode_return:,.2f}"


def _standings(metrics: Metrics) -> dict[str, str]:
    """The return of each policy and task, if there are several, and the rating in self-play."""
    names = [name for name in metrics if name.startswith("policy/") and name.endswith("/episode_return")]
    shown = {name.rpartition("/")[0].replace("/", " ", 1): return_text(metrics[name]) for name in names}
    shown |= {
        f"task {task}": f"{mean:,.4g}" for task, mean in task_returns(metrics, "episode_return").items()
    }
    return shown | ({"rating": f"{metrics['rating']:,.0f}"} if "rating" in metrics else {})


def _rate(metrics: Metrics, unit: str) -> str:
    return f"{metrics[f'{unit}_per_second']:,.0f} {unit}/s"


def _busy(metrics: Metrics) -> dict[str, float]:
    return {stage: metrics[f"busy/{stage}"] for stage in STAGES}


def _time_left(config: Config, metrics: Metrics, seconds_before: float) -> str:
    left = (config.total_steps - metrics["steps"]) / metrics["steps_per_second"]
    if config.max_seconds:
        left = min(left, config.max_seconds - (metrics["seconds"] - seconds_before))
    return _clock(left)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(max(0, seconds), 1e10))))


def _bar(share: float) -> ProgressBar:
    return ProgressBar(total=1, completed=min(share, 1), width=BAR_WIDTH, finished_style="bar.complete")
