"""Times Sample Factory on a workload: python -m benchmarks.peers.time_sf REQUEST."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

from benchmarks.joints import Joints
from benchmarks.peers.envs import batch_of
from benchmarks.workload import RNN_SIZE, Request, is_timed, print_rate

torch.backends.cuda.matmul.allow_tf32 = True  # as the others have; here, so that its processes get it too


class Agents(gym.Env):
    """A batch of envs, as the many-agent env that the batched sampler takes."""

    is_multiagent = True

    def __init__(self, request, name, cfg, env_config=None, render_mode=None):
        work = request.work
        self.num_agents = work.envs // (cfg.num_workers * cfg.worker_num_splits)
        self.on_device = work.kind == "device"
        if self.on_device:
            self.inner = Joints(self.num_agents, request.device)
            self.observation_space = self.inner.single_observation_space
            self.action_space = self.inner.single_action_space
        else:
            self.inner = batch_of(request, self.num_agents)
            self.observation_space, self.action_space = self.inner.observation_space, self.inner.action_space

    def reset(self, **kwargs):
        return self.inner.reset()[0] if self.on_device else self.inner.reset(), {}

    def step(self, action):
        if self.on_device:
            return *self.inner.step(action)[:4], {}
        observations, rewards, ends = self.inner.step(np.asarray(action))
        return observations, rewards, ends, np.zeros_like(ends), {}


def single_env(request, name, cfg, env_config=None, render_mode=None):
    return gym.make(request.work.env)


class Clock(AlgoObserver):
    """Marks each update, and ends the run once it is timed."""

    def __init__(self, seconds):
        self.marks, self.seconds = [], seconds

    def on_training_step(self, runner, training_iteration_since_resume):
        if is_timed(self.marks, self.seconds):
            runner.cfg.train_for_env_steps = 1
        elif (steps := sum(runner.env_steps.values())) > (self.marks[-1][1] if self.marks else 0):
            self.marks.append((time.time(), steps))


def flags_for(work, request):
    """Returns Sample Factory's flags for the workload."""
    on_gpu = request.device != "cpu"
    flags = [
        "--env=timed", "--train_dir=train", f"--device={'gpu' if on_gpu else 'cpu'}", "--seed=0",
        f"--rollout={work.rollout}", f"--batch_size={work.batch // work.minibatches}",
        f"--num_batches_per_epoch={work.minibatches}", f"--num_epochs={work.epochs}",
        f"--use_rnn={bool(work.rnn)}", f"--rnn_type={work.rnn or 'gru'}",
        f"--rnn_size={RNN_SIZE if work.rnn else 1}", f"--recurrence={work.rollout if work.rnn else 1}",
        "--encoder_mlp_layers", *map(str, work.hidden), f"--nonlinearity={work.activation}",
        f"--normalize_input={work.normalize}", f"--normalize_returns={work.normalize}",
        "--encoder_conv_architecture=convnet_atari", f"--obs_scale={255 if work.kind == 'atari' else 1}",
        "--adaptive_stddev=False", "--decorrelate_envs_on_one_worker=False",
        "--decorrelate_experience_max_seconds=0", "--log_to_file=False", "--batched_sampling=True",
    ]  # fmt: skip
    if request.workers:
        flags += [f"--num_workers={request.workers}"]
    else:
        flags += ["--serial_mode=True", "--async_rl=False", "--num_workers=1", "--worker_num_splits=1"]
    if work.kind == "device":  # as its Isaac Gym example has it
        flags += ["--actor_critic_share_weights=False", "--env_gpu_actions=True"]
        flags += ["--env_gpu_observations=True", *["--actor_worker_gpus", "0"] * on_gpu]
    return flags


def main():
    """Trains until the run is timed."""
    request = Request.from_argument()
    work = request.work
    register_env("timed", partial(single_env if request.single_envs else Agents, request))
    flags = flags_for(work, request)
    cfg = parse_full_cfg(parse_sf_args(argv=flags)[0], flags)
    cfg.num_envs_per_worker = work.envs // cfg.num_workers if request.single_envs else cfg.worker_num_splits
    _, runner = make_runner(cfg)
    clock = Clock(request.seconds)
    runner.register_observer(clock)
    runner.init()
    runner.run()
    if not is_timed(clock.marks, request.seconds):
        raise SystemExit("Sample Factory stopped before it was timed")
    print_rate(clock.marks)


if __name__ == "__main__":
    main()
