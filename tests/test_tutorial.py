import os
import re
import subprocess
from pathlib import Path

import imageio.v2 as imageio

from tests.running import BIN, ROOT


def test_the_tutorials_commands_work_as_written():
    printed, environment = "", os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for language, text in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            printed += subprocess.check_output(["bash", "-ec", text], text=True, env=environment)
        else:
            Path(text.split()[1]).write_text(text)
    assert printed.endswith("moves: -1 1\n")
    assert "lr: 0.003" in Path("runs/rates/best.yaml").read_text()
    assert re.search(r"lr=0.003 +3 .* to ", printed)
    assert imageio.imread("rates.png").std() > 0
    assert len(imageio.mimread("catch.gif")) > 20
