"""Runs a command on the simulated device: python -m tests.simulated_cuda axiomrl-run --algo appo

It prints what the device found in any of the command's processes, and then fails if there was anything.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulated_cuda import build, log


def main(command):
    if not command:
        return __doc__
    if reason := build.why_unavailable():
        return f"error: {reason}"
    with TemporaryDirectory() as folder:
        device_log = log.Log(Path(folder, "log"))
        variables = build.environment() | {log.VARIABLE: str(device_log.file)}
        # So that the venv's commands are found even if it is not activated.
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        process = subprocess.Popen(command, env=os.environ | variables)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command too, which then ends
        code = process.wait()
        findings = device_log.take_findings()
    for finding in findings:
        print(f"finding in {finding}", file=sys.stderr)
    print(f"{len(findings)} findings. This was no GPU, and its timings mean nothing.", file=sys.stderr)
    return code or int(bool(findings))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
