"""Times SBX's DQN or SAC, which JAX compiles, on AxiomRL's settings: replay_sbx.py JSON."""

import json
import sys
from types import SimpleNamespace

from sbx import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.peers.replay_sb3 import Clock, shared_options
from benchmarks.workload import print_rate

COMPILING_ROLLOUTS = 3


def main():
    ours = SimpleNamespace(**json.loads(sys.argv[1]))
    envs = make_vec_env(ours.env, ours.num_envs, ours.seed)
    model = {"dqn": DQN, "sac": SAC}[ours.algo]("MlpPolicy", envs, **shared_options(ours))
    clock = Clock(ours.max_seconds, ours.learning_starts + COMPILING_ROLLOUTS * ours.num_envs * ours.rollout)
    model.learn(ours.total_steps, callback=clock)
    print_rate(clock.marks)


if __name__ == "__main__":
    main()
