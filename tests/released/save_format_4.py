"""Made tests/fixtures/format-4-runs. It is a record, and runs only with 1e95a86 installed:

    python - FOLDER FIRST_RELEASE_FIXTURES < tests/released/save_format_4.py

The classes of manual.py are defined anew in `__main__`, so that they are pickled as a script's are.
"""

import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym

import axiomrl
from tests.released import saving
from tests.released.saving import BOX, REPLAY, SMALL

exec(compile(Path("tests/released/manual.py").read_text(), "manual.py", "exec"))
own = globals()

RUNS = saving.RUNS | {
    "pickled-parts": {"algo": own["Unclipped"], "extra_loss": own["stay_near"]}
    | {"encoder": own["Wide"], "encoder_kwargs": {"width": 5}, "entropy_weight": lambda share: 0.02 * share}
    | {"wrappers": [lambda env: gym.wrappers.TimeLimit(env, 5)]},
    "pickled-policy": BOX | {"algo": own["Written"], "rnn": "gru", "rnn_size": 3},
    "pickled-probe": {"algo": own["Probed"], "probe_size": 3},
    "pickled-dqn": REPLAY | {"algo": own["Remembering"]},
    "pickled-pqn": {"algo": own["CopiedPQN"]},
    "pickled-pqn-raw": {"algo": own["CopiedPQN"], "normalize_returns": False, "rnn": "gru", "rnn_size": 3},
    "pickled-fasttd3": REPLAY | BOX | {"algo": own["CopiedFastTD3"], "atoms": 11},
}

first_release = Path(sys.argv[2]).absolute()
sys.path.insert(0, str(Path.cwd()))
os.environ["PYTHONPATH"] = str(Path.cwd())
os.chdir(sys.argv[1])
saving.write_own_code()
for name, settings in RUNS.items():
    axiomrl.train(**SMALL | settings, run_dir=name)
for name in ("gru", "sac"):
    shutil.copytree(first_release / name, f"legacy-{name}")
    axiomrl.train(run_dir=f"legacy-{name}", total_steps=400)
saving.finish([*RUNS, "legacy-gru", "legacy-sac"])
