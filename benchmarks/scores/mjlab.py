"""mjlab's cartpole, trained by AxiomRL and by mjlab's own rsl_rl script, with the same envs and steps.

Run it in a venv with the mjlab extra: python -m benchmarks.scores.mjlab [TRIAL ...]
"""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

import axiomrl
from benchmarks.common import read_summary
from benchmarks.scores.trials import Attempt, Suite, Trial

TASK = "Mjlab-Cartpole-Balance"
ENVS, STEPS = 1024, 6_553_600
EPISODES, SCORING_SEED = 256, 1000


def scoring_env() -> Any:
    """The task as mjlab makes it, with none of AxiomRL's code in between."""
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg(TASK)
    cfg.scene.num_envs = EPISODES
    return ManagerBasedRlEnv(cfg, "cpu")


@torch.no_grad()
def score(env: Any, act: Callable[[dict[str, torch.Tensor]], Any]) -> dict[str, Any]:
    """The mean return of one episode in each env. This task's episodes end only at the time limit."""
    observation, _ = env.reset(seed=SCORING_SEED)
    returns = torch.zeros(EPISODES)
    for _ in range(env.max_episode_length):
        observation, reward, *_ = env.step(torch.as_tensor(act(observation)))
        returns += reward
    return {"greedy_return": returns.mean().item(), "worst_return": returns.min().item()}


def ours(attempt: Attempt) -> dict[str, Any]:
    """APPO, with the family's preset."""
    run = attempt.train("--env", f"mjlab:{TASK}", "--num-envs", ENVS, "--total-steps", STEPS)
    agent = axiomrl.load(run)
    return score(scoring_env(), agent.act) | {"envs": ENVS, "steps": read_summary(run)["steps"]}


def rsl_rl(attempt: Attempt) -> dict[str, Any]:
    """mjlab's training script, with the settings that it ships for this task."""
    from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_rl_cfg
    from tensordict import TensorDict

    cfg, logs = load_rl_cfg(TASK), attempt.folder()
    iterations = STEPS // (ENVS * cfg.num_steps_per_env)
    flags = {
        "--env.scene.num-envs": ENVS,
        "--agent.max-iterations": iterations,
        "--agent.seed": attempt.seed,
        "--agent.logger": "tensorboard",  # and not W&B
        "--gpu-ids": None,
        "--log-root": logs,
    }
    words = [str(word) for pair in flags.items() for word in pair]
    command = [sys.executable, "-m", "mjlab.scripts.train", TASK, *words]
    subprocess.run(command, env=os.environ | {"WANDB_MODE": "disabled"}, check=True)

    env = scoring_env()
    runner = MjlabOnPolicyRunner(RslRlVecEnvWrapper(env), asdict(cfg))
    runner.load(str(max(logs.rglob(f"model_{iterations - 1}.pt"))))
    policy = runner.get_inference_policy()
    result = score(env, lambda observation: policy(TensorDict(observation, [EPISODES])))
    return result | {"envs": ENVS, "steps": iterations * ENVS * cfg.num_steps_per_env}


def idle(_: Attempt) -> dict[str, Any]:
    """What a policy gets that never pushes the cart."""
    return score(scoring_env(), lambda _: torch.zeros(EPISODES, 1))


SUITE = Suite(
    "mjlab",
    {
        "rsl_rl": Trial(rsl_rl, seeds=(1,)),
        "axiomrl": Trial(ours, seeds=(1,)),
        "idle": Trial(idle, seeds=(1,)),
    },
)

if __name__ == "__main__":
    SUITE.main()
