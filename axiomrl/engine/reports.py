"""Sums up what the learner did since its last report."""

import math
from itertools import chain
from time import monotonic
from typing import Any

from axiomrl.engine.batches import Batch
from axiomrl.engine.board import Board
from axiomrl.engine.messages import Report
from axiomrl.engine.tally import Tally

REPORT_SECONDS = 1.0


class Reporter:
    def __init__(self, tally: Tally, board: Board, frame_skip: int) -> None:
        self._tally, self._board, self._frame_skip = tally, board, frame_skip
        self._mark()

    def record(self, batch: Batch, statistics: dict[str, float]) -> None:
        origins, version = [full.origin for full in batch.used_up if full.origin], self._tally.version - 1
        lags = {f"node/{each.node}/policy_lag": version - each.mean_version for each in origins}
        self._updates.append({"policy_lag": batch.mean_lag} | statistics | lags)
        self._max_lags.append(batch.max_lag)

    @property
    def has_news(self) -> bool:
        return self._tally.steps > self._steps

    @property
    def due(self) -> bool:
        return self.has_news and monotonic() - self._time >= REPORT_SECONDS

    def report(self, standings: dict[str, float]) -> Report:
        """Also brings the tally's training time up to date."""
        tally, elapsed = self._tally, monotonic() - self._time
        tally.seconds += elapsed
        rate = (tally.steps - self._steps) / elapsed
        metrics: dict[str, Any] = {
            "steps": tally.steps,
            "frames": tally.steps * self._frame_skip,
            "seconds": tally.seconds,
            "steps_per_second": rate,
            "frames_per_second": rate * self._frame_skip,
            "episodes": tally.episodes.count,
            "episode_return": tally.episodes.mean_return,
            "episode_length": tally.episodes.mean_length,
            "gradient_steps": tally.gradient_steps,
            "stale_steps": tally.stale_steps,
            "max_policy_lag": max(self._max_lags),
        }
        for name in dict.fromkeys(chain(*self._updates)):
            values = [update[name] for update in self._updates if name in update]
            mean = sum(values) / len(values)
            metrics[name] = mean if math.isfinite(mean) else None
        for stage, seconds in self._board.busy_seconds().items():
            metrics[f"busy/{stage}"] = min(1.0, (seconds - self._busy[stage]) / elapsed)
        metrics |= {f"info/{key}": mean for key, mean in tally.episodes.take_info_means().items()}
        for name, own in tally.episodes.policies.items():
            metrics[f"policy/{name}/episode_return"] = own.mean_return
            metrics |= {f"policy/{name}/info/{key}": mean for key, mean in own.take_info_means().items()}
        metrics |= {f"node/{node}/steps": steps for node, steps in tally.node_steps.items()}
        self._mark()
        return Report(tally.totals, metrics | standings)

    def _mark(self) -> None:
        self._time, self._steps, self._busy = monotonic(), self._tally.steps, self._board.busy_seconds()
        self._updates: list[dict[str, float]] = []
        self._max_lags: list[int] = []
