"""The work that every trainer is timed on, sized for 16 CPUs and one GPU. The peers import this too."""

from dataclasses import dataclass, replace
from typing import Literal

RNN_SIZE = 128
Marks = list[tuple[float, int]]  # (seconds, steps so far), after each update or report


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
    needs: tuple[str, ...] = ()  # modules that the env imports
    peers: tuple[str, ...] = ("sf", "puffer")
    target: float = 2  # times the fastest of those

    @property
    def batch(self) -> int:
        """The steps that one update learns from."""
        return self.envs * self.rollout

    def shrunk(self, factor: int) -> "Workload":
        """Returns it with that many times fewer envs, in a count that its minibatches still divide."""
        return replace(self, envs=max(1, self.envs // factor // self.minibatches) * self.minibatches)

    def peer_workers(self, cpus: int) -> int:
        """Returns the most workers that leave two CPUs free and split evenly: peers step half at a time."""
        return max(count for count in range(2, max(2, cpus - 2) + 1, 2) if self.envs % (2 * count) == 0)


# fmt: off
WORKLOADS = {
    "cartpole": Workload("CartPole-v1", 1792, 32),
    "lstm": Workload("CartPole-v1", 1792, 32, rnn="lstm"),
    "vector": Workload("CartPole-v1", 28672, 32, minibatches=16, kind="array"),
    "cheetah": Workload(
        "HalfCheetah-v4", 896, 32, epochs=2, hidden=(256, 256), normalize=True, needs=("mujoco",)
    ),
    "pong": Workload("PongNoFrameskip-v4", 448, 32, kind="atari", activation="relu", needs=("ale_py", "cv2")),
    # The usual settings for a legged robot: separate actor and critic, 20 gradient steps a batch.
    "joints": Workload(
        "benchmarks.gpu.joints:Joints", 4096, 24, epochs=5, kind="device", hidden=(512, 256, 128),
        activation="elu", normalize=True, peers=("rsl_rl", "sf"),
    ),
    "sac": Workload(
        "HalfCheetah-v4", 4, 8, hidden=(256, 256), activation="relu", algo="sac", needs=("mujoco",),
        peers=("sb3",), target=5,
    ),
}
# fmt: on


def is_timed(marks: Marks, seconds: float) -> bool:
    """Whether they span that long. The first two updates warm up and capture, so they do not count."""
    return len(marks) > 3 and marks[-1][0] - marks[1][0] >= seconds
