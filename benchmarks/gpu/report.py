"""The report: the results so far, as Markdown."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from benchmarks.common import hardware
from benchmarks.gpu import marked_tests
from benchmarks.gpu.checks import ALGORITHMS, FEATURES
from benchmarks.gpu.jobs import Result
from benchmarks.gpu.machine import PEERS, Machine, commit
from benchmarks.gpu.plan import check_name, timing_name
from benchmarks.gpu.timing import Timer
from benchmarks.gpu.training import ARMS
from benchmarks.gpu.workloads import WORKLOADS
from benchmarks.report.tables import number, table

REHEARSAL = (
    "**This is a rehearsal on the CPU. Nothing ran on a GPU.** A CPU has no CUDA graphs, so the graphed arm "
    "ran eagerly too: the two arms are not compared, and no target is judged."
)
SIMULATED = (
    "**These checks ran on the tests' simulated CUDA device. Nothing ran on a GPU, and nothing was timed.**"
)
PEER_JOBS = {timing_name(name, peer) for name, work in WORKLOADS.items() for peer in work.peers}


@dataclass
class Report:
    """Holds a result for every job, and rewrites its file whenever one comes in."""

    file: Path
    timer: Timer
    results: dict[str, Result]
    began: float  # on the monotonic clock

    def __post_init__(self) -> None:
        self._commit, self._date = commit(), f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"

    @property
    def failures(self) -> list[str]:
        """The jobs in which AxiomRL failed. A peer's failure is shown, but is not ours."""
        return [
            name for name, each in self.results.items() if each.status == "failed" and name not in PEER_JOBS
        ]

    @property
    def counts(self) -> str:
        """How many jobs ended in each way."""
        counts = Counter(each.status for each in self.results.values())
        return ", ".join(
            f"{counts[each]} {each}" for each in ("passed", "failed", "not run", "not installed")
        )

    def record(self, name: str, result: Result) -> None:
        """Takes a job's result, and says it on the terminal."""
        self.results[name] = result
        self.write()
        print(f"{monotonic() - self.began:4.0f} s  {name}: {result}", flush=True)

    def write(self) -> None:
        """Replaces the file in one step, so that a kill leaves a whole report."""
        (draft := self.file.with_name(self.file.name + ".part")).write_text(self.markdown())
        draft.replace(self.file)

    def markdown(self) -> str:
        """Returns the report's text."""
        duration = f", in {monotonic() - self.began:.0f} s" if self._has_timings else ""
        sections = [
            self._title(),
            f"Jobs: {self.counts}{duration}.",
            self._setting(),
            "## Algorithms\n\nGreedy returns after equal steps, from the checkpoint, with any GPU hidden.",
            self._algorithms(),
            "## Features",
            self._features(),
            *self._timings(),
            *(
                f"## Failed: {name}\n\n{each.note}\n\n```text\n{each.log_tail}\n```"
                for name, each in self.results.items()
                if each.status == "failed"
            ),
        ]
        return "\n\n".join(section.strip() for section in sections) + "\n"

    @property
    def _machine(self) -> Machine:
        return self.timer.machine

    @property
    def _has_timings(self) -> bool:
        return not self._machine.own.is_simulated

    def _title(self) -> str:
        if self._machine.own.is_simulated:
            return f"# Checks on a simulated device\n\n{SIMULATED}"
        return f"# CPU rehearsal\n\n{REHEARSAL}" if self._machine.is_rehearsal else "# GPU report"

    def _timings(self) -> list[str]:
        if not self._has_timings:
            return []
        return [
            "## Graphed against eager\n\nBoth arms train for the same time, so the faster has more steps.",
            self._arms(),
            "## Beside the peers\n\nAgent steps a second. AxiomRL's are those of its graphed arm.",
            self._peers(),
        ]

    def _checked(self, name: str) -> str:
        result = self.results[name]
        if result.status != "passed":
            return _status(result)
        duration = f" ({result.seconds:.0f} s)" if self._has_timings else ""
        return f"passed: {result.episode_return:.2f}{duration}"

    @property
    def _arm_titles(self) -> tuple[str, str]:
        return ("graphed arm (ran eagerly)", "eager") if self._machine.is_rehearsal else ARMS

    def _setting(self) -> str:
        own, shrink = self._machine.own, self.timer.shrink
        size = "full size" if shrink == 1 else f"envs divided by {shrink}"
        timings = f"{size}; one run of each, alone, for {self.timer.seconds:g} s after its warm-up"
        rows = [
            ["commit", self._commit],
            ["began", self._date],
            ["CPU", hardware()],
            ["GPU", ", ".join(own.gpus) or "none used"],
            ["software", f"Python {own.python}, torch {own.torch}, CUDA {own.cuda or 'none'}"],
            ["timings", timings if self._has_timings else "none"],
        ]
        for name, peer in PEERS.items():
            place = self._machine.peers.get(name)
            version = place and f"{place.versions.get(peer.module, 'unknown version')}, torch {place.torch}"
            rows.append([peer.title, version or "not installed"])
        return table(["", ""], rows)

    def _algorithms(self) -> str:
        rows = [
            [algo, f"{check.least:g}", *(self._checked(check_name(algo, arm)) for arm in ARMS)]
            for algo, check in ALGORITHMS.items()
        ]
        return table(["algorithm", "return needed", *self._arm_titles], rows)

    def _features(self) -> str:
        rows = [[name, f"{check.least:g}", self._checked(name)] for name, check in FEATURES.items()]
        rows.append([f"`{marked_tests.NAME}`", "", _status(self.results[marked_tests.NAME])])
        return table(["check", "return needed", "result"], rows)

    def _arms(self) -> str:
        rows = []
        for name in WORKLOADS:
            graphed, eager = (self.results[timing_name(name, arm)] for arm in ARMS)
            gain = "not compared"
            if graphed.steps_per_second and eager.steps_per_second and not self._machine.is_rehearsal:
                gain = f"{graphed.steps_per_second / eager.steps_per_second:.2f}"
            rows.append([name, _rate(graphed), _rate(eager), gain, _return(graphed), _return(eager)])
        rates = [f"steps a second, {title}" for title in self._arm_titles]
        returns = [f"return, {title}" for title in self._arm_titles]
        return table(["workload", *rates, "ratio", *returns], rows)

    def _peers(self) -> str:
        rows = []
        for name, work in WORKLOADS.items():
            ours = self.results[timing_name(name, "graphed")]
            theirs = {peer: self.results[timing_name(name, peer)] for peer in work.peers}
            fastest = max(each.steps_per_second or 0 for each in theirs.values())
            ratio = ours.steps_per_second / fastest if ours.steps_per_second and fastest else None
            listed = "; ".join(f"{PEERS[peer].title} {_peer_rate(each)}" for peer, each in theirs.items())
            verdict = self._verdict(ratio, work.target, theirs)
            rows.append(
                [name, _rate(ours), listed, f"{ratio:.2f}" if ratio else "", f"{work.target:g}", verdict]
            )
        return table(["workload", "AxiomRL", "peers", "ratio to the fastest", "target", "verdict"], rows)

    def _verdict(self, ratio: float | None, target: float, theirs: dict[str, Result]) -> str:
        if ratio is None or self._machine.is_rehearsal or self.timer.shrink > 1:
            return "not judged"
        if ratio < target:
            return "**missed**"
        if untimed := [PEERS[peer].title for peer, each in theirs.items() if not each.steps_per_second]:
            return f"open: {', '.join(untimed)} not timed"
        return "met"


def _status(result: Result) -> str:
    text = " ".join(str(result).replace("|", "/").split())[:200]
    return f"**{text}**" if result.status == "failed" else text


def _rate(result: Result) -> str:
    return f"{result.steps_per_second:,.0f}" if result.steps_per_second else _status(result)


def _peer_rate(result: Result) -> str:
    return f"{_rate(result)} ({result.note})" if result.steps_per_second and result.note else _rate(result)


def _return(result: Result) -> str:
    if result.status != "passed":
        return ""
    reached = "no episode ended" if result.episode_return is None else number(result.episode_return)
    return f"{reached} after {result.note}"
