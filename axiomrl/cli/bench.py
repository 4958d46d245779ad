"""The axiomrl bench command."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

from pydantic.dataclasses import dataclass

from axiomrl.cli.flags import as_flags, parse_with
from axiomrl.cli.terminal import each_notice_once
from axiomrl.errors import SettingsError

ABOUT = "Finds how fast this machine trains an env, and with which settings. Takes the training flags."
ALONE = {"workers": "envs of one worker", "inference": "one inference", "learner": "learner"}


@dataclass(config={"use_attribute_docstrings": True})
class Options:
    """The benchmark's own flags."""

    seconds: float = 60
    """About how many seconds the benchmark takes."""
    json: bool = False
    """Print the result as one JSON object."""


def run_bench() -> None:
    """Finds how fast this machine trains an env, and with which settings."""
    given, parsed = parse_with({"bench": Options}, "axiomrl bench", ABOUT, sys.argv[2:])
    if not 0 < parsed.bench.seconds <= 3600:
        raise SettingsError("--seconds must be above 0, and 3600 at most")
    from axiomrl.experiment.bench import bench

    each_notice_once()
    with redirect_stdout(sys.stderr):
        findings = bench(given, parsed.bench.seconds)
    best = findings.trials[0]
    result = asdict(findings) | {
        "steps_per_second": best.steps_per_second,
        "frames_per_second": best.frames_per_second,
        "bottleneck": best.bottleneck,
        "advice": findings.advice,
        "command": shlex.join(["axiomrl-run", *as_flags(given.given() | best.placement)]),
    }
    print(json.dumps(result) if parsed.bench.json else _as_text(result))


def _as_text(result: dict[str, Any]) -> str:
    lines = [f"\nHardware: {result['hardware']}\n", f"{'Alone':<34}{'steps/s':>10}"]
    lines += [f"  {ALONE[stage]:<32}{rate:>10,.0f}" for stage, rate in result["alone"].items()]
    lines += [f"\n{'The whole pipeline':<34}{'steps/s':>10}{'frames/s':>11}  bottleneck"]
    for trial in result["trials"]:
        name = _described(trial["placement"])
        rates = f"{trial['steps_per_second']:>10,.0f}{trial['frames_per_second']:>11,.0f}"
        lines.append(f"  {name:<32}{rates}  {trial['bottleneck']}")
    notes = result["notes"] or ["No learning setting was changed."]
    return "\n".join([*lines, "", result["advice"], *notes, "The fastest was:", f"  {result['command']}"])


def _described(placement: dict[str, Any]) -> str:
    if "simulator" in placement:
        return "one simulator, in the learner"
    central = f"{placement['inference_workers']} " if "inference_workers" in placement else ""
    workers = f"{placement['num_workers']} worker{'s' * (placement['num_workers'] > 1)}"
    return f"{workers}, {central}{placement['inference']} inference"
