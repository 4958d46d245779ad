"""Made tests/fixtures/format-5-runs, with version 0.2.0:

python -m tests.released.save_format_5 FOLDER
"""

import os
import sys
from pathlib import Path

import axiomrl
from axiomrl.experiment.pushing import Push
from tests.released import saving
from tests.released.commands import command
from tests.released.saving import BOX, REPLAY, SMALL

TASKS = {"tasks": {"short": {"size": 3}, "long": {"size": 9}}, "task_weights": {"long": 2}}
WITH_DATASET = BOX | {"dataset": "steps.npz"}
RUNS = {
    "mingru": {"rnn": "mingru", "rnn_size": 4},
    "transformer": {"rnn": "transformer", "rnn_size": 8},
    "recurrent-replay": REPLAY | {"algo": "dqn", "rnn": "gru", "rnn_size": 3, "burn_in": 2},
    "rainbow": REPLAY | {"algo": "rainbow", "atoms": 5},
    "flashsac": REPLAY | BOX | {"algo": "flashsac", "atoms": 5, "critic_hidden": 4},
    "ddpg": REPLAY | WITH_DATASET | {"algo": "ddpg"},
    "tasks": TASKS | {"eval_every": 100, "eval_episodes": 2},
    "costs": {"cost_key": "age", "cost_limit": 10},
    "imitation": BOX | {"imitate": "steps.npz"},
    "symmetry": BOX | {"symmetry": "tests.released.mirror:mirror_drift"},
}

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path.cwd())
    os.chdir(sys.argv[1])
    saving.write_own_code()
    for name, settings in saving.RUNS.items():
        axiomrl.train(**SMALL | settings, run_dir=name)
    command("axiomrl record gru --dataset steps.npz --episodes 4 --stochastic")
    for name, settings in RUNS.items():
        axiomrl.train(**SMALL | settings, run_dir=name)
    push = Push("kept-code", best=False, member=None, with_code=True, revealed=())
    for name, content in push.files("hf://me/pushed").items():
        Path("pushed", name).parent.mkdir(parents=True, exist_ok=True)
        Path("pushed", name).write_bytes(content)
    saving.finish([*saving.RUNS, *RUNS, "pushed"])
