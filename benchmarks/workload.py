"""The work that every trainer is timed on, and the rule by which it is timed. The peers import this too."""

import json
import sys
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

RNN_SIZE = 128
Marks = list[tuple[float, int]]  # (seconds, steps so far), after each update or report

# As in Haarnoja et al. 2018. Nothing is left to a preset, since Stable-Baselines3 is given the same.
SAC = {
    "batch_size": 256,
    "replay_ratio": 1,
    "replay_size": 1_000_000,
    "learning_starts": 256,
    "n_step": 1,
    "prioritized": False,
    "target_rate": 0.005,
    "exploration_share": 0.2,
    "gamma": 0.99,
    "lr": 3e-4,
    "lr_schedule": "constant",
}
APPO_BY_ENV = {
    # Unnormalised returns would drown the actor in a shared trunk.
    "CartPole-v1": {"lr": 2e-3, "value_weight": 0.002, "gae_lambda": 0.95},
    # The mujoco preset turns both on, which is work that the peers do not do.
    "HalfCheetah-v4": {"layer_norm": False, "recompute_every": None},
}
ROBOT = {"critic": "separate", "lr": 5e-4, "gae_lambda": 0.95, "entropy_weight": 0, "std_speed": 1}


@dataclass(frozen=True)
class Workload:
    """An env, a network, a batch and the gradient steps on it: what is the same for every trainer."""

    env: str
    envs: int
    rollout: int
    minibatches: int = 4
    epochs: int = 1
    # Single envs in a loop, Gymnasium's array CartPole, ale-py's vector env, or tensors on the device.
    kind: Literal["loop", "array", "atari", "device"] = "loop"
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    rnn: str = ""
    normalize: bool = False
    algo: str = "appo"

    @property
    def batch(self) -> int:
        """The steps that one update learns from."""
        return self.envs * self.rollout

    def shrunk(self, factor: int) -> Self:
        """Returns it with that many times fewer envs, in a count that its minibatches still divide."""
        return replace(self, envs=max(1, self.envs // factor // self.minibatches) * self.minibatches)

    def settings(self, device: str) -> dict[str, Any]:
        """Returns the settings with which AxiomRL does this work. They leave its placement automatic."""
        settings = {
            "algo": self.algo,
            "env": self.env,
            "num_envs": self.envs,
            "rollout": self.rollout,
            "hidden": self.hidden,
            "activation": self.activation,
            "normalize_obs": self.normalize,
            "vectorize": "loop" if self.kind == "loop" else "native",
            "device": device,
            "total_steps": 10**12,
        }
        if self.algo == "sac":
            return settings | SAC
        settings |= {"minibatches": self.minibatches, "epochs": self.epochs, "optimizer": "adam"}
        settings |= {"critic": "shared", "normalize_returns": self.normalize}
        if self.rnn:
            settings |= {"rnn": self.rnn, "rnn_size": RNN_SIZE}
        if self.kind == "device":
            settings |= ROBOT | {"env_kwargs": {"device": device}}
        return settings | APPO_BY_ENV.get(self.env, {})


# The usual settings for a legged robot: separate actor and critic, and 20 gradient steps a batch.
JOINTS_WORKLOAD = Workload(
    "benchmarks.joints:Joints", 4096, 24, epochs=5, kind="device", hidden=(512, 256, 128),
    activation="elu", normalize=True,
)  # fmt: skip


@dataclass(frozen=True)
class Request:
    """What a peer's script is asked to time, and where the peer should place its work."""

    work: Workload
    seconds: float
    device: str = "cpu"
    workers: int = 0  # processes that step the envs; with 0, the trainer's own process does
    torch_threads: int = 1
    env_threads: int = 1  # of each of ale-py's vector envs
    single_envs: bool = False  # Sample Factory loops over the envs itself
    steps: int = 0  # rsl_rl trains for this many, in place of `seconds`, and prints its learning curve
    seed: int = 0

    def as_argument(self) -> str:
        work = {field.name: getattr(self.work, field.name) for field in fields(Workload)}
        return json.dumps(vars(self) | {"work": work})

    @classmethod
    def from_argument(cls) -> Self:
        given = json.loads(sys.argv[1])
        return cls(**given | {"work": Workload(**given["work"])})


def is_timed(marks: Marks, seconds: float) -> bool:
    """Whether the marks span that long. The first two updates warm up, so they do not count."""
    return len(marks) > 3 and marks[-1][0] - marks[1][0] >= seconds


def steady_rate(marks: Marks) -> float:
    """Steps a second over the last three quarters of the marks."""
    (first_time, first_steps), (last_time, last_steps) = marks[len(marks) // 4], marks[-1]
    return (last_steps - first_steps) / (last_time - first_time)


def print_rate(marks: Marks, **more: object) -> None:
    """Prints the line with which a peer's script ends."""
    print(json.dumps({"steps_per_second": round(steady_rate(marks)), **more}), flush=True)
