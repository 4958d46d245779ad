"""The workloads that are timed on two CPU cores."""

from typing import Any

from benchmarks.workload import Workload

WORKLOADS = {
    "cartpole": Workload("CartPole-v1", 128, 32, minibatches=2),
    "cheetah": Workload("HalfCheetah-v4", 64, 64, epochs=2, normalize=True),
    "pong": Workload("PongNoFrameskip-v4", 16, 32, minibatches=2, kind="atari", activation="relu"),
    "vector": Workload("CartPole-v1", 2048, 32, minibatches=16, kind="array"),
    "recurrent": Workload("CartPole-v1", 128, 32, minibatches=2, rnn="gru"),
    "lstm": Workload("CartPole-v1", 128, 32, minibatches=2, rnn="lstm"),
}


def settings_for(work: Workload) -> dict[str, Any]:
    """In float32 like the peers, although AxiomRL would take bf16 for Pong on some CPUs."""
    return work.settings("cpu") | {"precision": "fp32"}
