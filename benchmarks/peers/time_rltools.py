"""Times RLtools' SAC on its own Pendulum in C++: python -m benchmarks.peers.time_rltools SETTINGS.

It compiles env and learner with g++ on its first call, which is not timed.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from rltools import SAC

from benchmarks.workload import is_timed, print_rate

HEADER = """
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<
    rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""
STEPS_PER_MARK = 200


def main():
    ours = SimpleNamespace(**json.loads(sys.argv[1]))
    folder = Path(sys.prefix) / "pendulum"  # a fixed path, so that the compiled module is used again
    folder.mkdir(exist_ok=True)
    (folder / "environment.h").write_text(HEADER)
    (width,), layers = set(ours.hidden), len(ours.hidden) + 1
    interval = round(1 / ours.replay_ratio)
    assert interval * ours.replay_ratio == 1
    module = SAC(
        {"path": str(folder), "action_dim": 1, "observation_dim": 3}, enable_evaluation=False,
        GAMMA=ours.gamma, OPTIMIZER_ALPHA=ours.lr, STEP_LIMIT=10**6,
        ACTOR_BATCH_SIZE=ours.batch_size, CRITIC_BATCH_SIZE=ours.batch_size,
        ACTOR_HIDDEN_DIM=width, CRITIC_HIDDEN_DIM=width, ACTOR_NUM_LAYERS=layers, CRITIC_NUM_LAYERS=layers,
        ACTOR_TRAINING_INTERVAL=interval, CRITIC_TRAINING_INTERVAL=interval,
        CRITIC_TARGET_UPDATE_INTERVAL=interval,
    )  # fmt: skip
    state, marks = module.State(ours.seed), []
    while not is_timed(marks, ours.max_seconds):
        for _ in range(STEPS_PER_MARK):
            state.step()
        marks.append((time.time(), len(marks) * STEPS_PER_MARK))
    print_rate(marks)


if __name__ == "__main__":
    main()
