"""The work that every trainer is timed on, sized for 16 CPUs and one GPU."""

from dataclasses import dataclass

from benchmarks.workload import JOINTS_WORKLOAD, Workload


@dataclass(frozen=True)
class GpuWorkload(Workload):
    """A workload, with the peers that are timed on it and the ratio that AxiomRL should reach."""

    needs: tuple[str, ...] = ()  # modules that the env imports
    peers: tuple[str, ...] = ("sf", "puffer")
    target: float = 2  # times the fastest of those

    def peer_workers(self, cpus: int) -> int:
        """Returns the most workers that leave two CPUs free and split evenly: peers step half at a time."""
        if self.kind == "device":
            return 0
        return max(count for count in range(2, max(2, cpus - 2) + 1, 2) if self.envs % (2 * count) == 0)


# fmt: off
WORKLOADS = {
    "cartpole": GpuWorkload("CartPole-v1", 1792, 32),
    "lstm": GpuWorkload("CartPole-v1", 1792, 32, rnn="lstm"),
    "vector": GpuWorkload("CartPole-v1", 28672, 32, minibatches=16, kind="array"),
    "cheetah": GpuWorkload(
        "HalfCheetah-v4", 896, 32, epochs=2, hidden=(256, 256), normalize=True, needs=("mujoco",)
    ),
    "pong": GpuWorkload(
        "PongNoFrameskip-v4", 448, 32, kind="atari", activation="relu", needs=("ale_py", "cv2")
    ),
    "joints": GpuWorkload(**vars(JOINTS_WORKLOAD), peers=("rsl_rl", "sf")),
    "sac": GpuWorkload(
        "HalfCheetah-v4", 4, 8, hidden=(256, 256), activation="relu", algo="sac", needs=("mujoco",),
        peers=("sb3",), target=5,
    ),
}
# fmt: on
