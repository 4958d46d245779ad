"""The telemetry's latest spans as a trace in Chrome's JSON format, which Perfetto opens."""

from typing import Any

from axiomrl.sampling.pipeline import Pipeline
from axiomrl.shared.telemetry import STAGES


def trace_of(pipeline: Pipeline) -> dict[str, Any]:
    """A track for each component, over the last stretch of time for which none has lost a span."""
    rings = {
        (stage, index): ring for stage in STAGES for index, ring in enumerate(pipeline.telemetry.spans(stage))
    }
    since = max(ring[:, 0].min() for ring in rings.values())
    processes: dict[str, int] = {}
    events: list[dict[str, Any]] = []
    for thread, ((stage, index), ring) in enumerate(rings.items(), 1):
        process, work = _described(pipeline, stage, index)
        track = {"pid": processes.setdefault(process, len(processes) + 1), "tid": thread}
        events.append({"ph": "M", "name": "process_name", "args": {"name": process}} | track)
        events.append({"ph": "M", "name": "thread_name", "args": {"name": work}} | track)
        events += [
            {"ph": "X", "name": work, "ts": start / 1e3, "dur": (end - start) / 1e3} | track
            for start, end in sorted(ring[ring[:, 1] > since].tolist())
        ]
    return {"traceEvents": events}


def _described(pipeline: Pipeline, stage: str, index: int) -> tuple[str, str]:
    """The process that holds it, and what it does."""
    if stage == "learner" and pipeline.config.learners > 1:
        return f"learner {index}" if index else "learner", "learn"
    if stage == "learner":
        return "learner", "stage a batch" if index else "learn"
    if stage == "workers":
        return f"worker {index}", "step envs"
    return f"{'worker' if pipeline.config.inference == 'local' else 'inference'} {index}", "act"
