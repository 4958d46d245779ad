"""What the simulated device found and did, in every process that was told where the log is."""

from collections import defaultdict

VARIABLE = "SIMULATED_CUDA_LOG"


class Log:
    """Each line of the file is a kind of entry, the name of the process and a text, with tabs between."""

    def __init__(self, file):
        self.file = file
        self._findings_taken = 0

    def take_findings(self):
        """Those since the last call. A test that plants a fault takes its finding, and so does not fail."""
        findings = [f"{process}: {text}" for process, text in self._entries("finding")]
        fresh = findings[self._findings_taken :]
        self._findings_taken = len(findings)
        return fresh

    def contexts(self):
        """The devices on which each process opened a context, by the name of the process."""
        return self._devices_by_process("context")

    def captures(self):
        """The devices on which each process captured a graph, by the name of the process."""
        return self._devices_by_process("capture")

    def _devices_by_process(self, kind):
        devices = defaultdict(set)
        for process, device in self._entries(kind):
            devices[process].add(device)
        return dict(devices)

    def _entries(self, kind):
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        entries = (line.split("\t", 2) for line in lines)
        return [(process, text) for own_kind, process, text in entries if own_kind == kind]
