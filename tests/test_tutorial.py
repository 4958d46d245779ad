import os
import re
import shlex
import subprocess
from pathlib import Path

import imageio.v2 as imageio
import pytest

from tests.commands import axiomrl_command
from tests.running import BIN, ROOT


@pytest.mark.thorough
def test_the_tutorials_commands_work_as_written(capfd):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for language, text in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text()):
        if language != "sh":
            Path(text.split()[1]).write_text(text)
            continue
        for program, *arguments in filter(
            None, (shlex.split(line, comments=True) for line in text.splitlines())
        ):
            if program == "axiomrl":
                axiomrl_command(*arguments)
            else:
                subprocess.run([program, *arguments], env=environment, check=True)
    printed = capfd.readouterr().out
    assert printed.endswith("moves: -1 1\n")
    assert "lr: 0.003" in Path("runs/rates/best.yaml").read_text()
    assert re.search(r"lr=0.003 +3 .* to ", printed)
    assert imageio.imread("rates.png").std() > 0
    assert len(imageio.mimread("catch.gif")) > 20
