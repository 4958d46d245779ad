"""Trains Sample Factory on the settings of its own examples: score_sf.py ENV SEED SCORE FILE.

It makes FILE when the last 100 episodes reach the score.
"""

import sys
from pathlib import Path
from statistics import fmean

from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.train import make_runner
from sf_examples import train_gym_env
from sf_examples.mujoco import train_mujoco

CARTPOLE = [
    "--use_rnn=False", "--num_envs_per_worker=20", "--policy_workers_per_policy=2", "--recurrence=1",
    "--with_vtrace=False", "--batch_size=512", "--reward_scale=0.1",
]  # fmt: skip


class Referee(AlgoObserver):
    def on_training_step(self, runner, training_iteration_since_resume):
        returns = runner.policy_avg_stats.get("reward", [[]])[0]
        if returns and fmean(returns) >= float(sys.argv[3]):
            Path(sys.argv[4]).touch()


def main():
    name, folder = sys.argv[1], Path(sys.argv[4]).parent
    argv = ["--device=cpu", f"--seed={sys.argv[2]}", f"--train_dir={folder}"]
    if name == "CartPole-v1":
        train_gym_env.register_custom_components()
        cfg = train_gym_env.parse_custom_args([*argv, f"--env={name}", *CARTPOLE])
    else:
        train_mujoco.register_mujoco_components()
        cfg = train_mujoco.parse_mujoco_cfg([*argv, f"--env=mujoco_{name.partition('-')[0].lower()}"])
    _, runner = make_runner(cfg)
    runner.register_observer(Referee())
    runner.init()
    runner.run()


if __name__ == "__main__":
    main()
