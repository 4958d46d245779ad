"""Times rejax's PPO on the `vector` workload, with gymnax's CartPole: peer_rejax.py SECONDS.

JAX compiles the env, acting and the update into one function. Actor and critic are separate networks.
"""

import json
import sys
import time

import jax
from rejax import PPO
from workloads import WORKLOADS, steady_rate


def main():
    work = WORKLOADS["vector"]
    trainer = PPO.create(
        env=work.env, num_envs=work.envs, num_steps=work.rollout, num_minibatches=work.minibatches,
        num_epochs=work.epochs, agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )  # fmt: skip
    state, iterate, marks = trainer.init_state(jax.random.PRNGKey(0)), jax.jit(trainer.train_iteration), []
    for _ in range(2):  # which are compiled, since the first changes some of the state's types
        state = iterate(state)
    while not marks or marks[-1][0] - marks[0][0] < float(sys.argv[1]):
        state = jax.block_until_ready(iterate(state))
        marks.append((time.time(), len(marks) * work.batch))
    print(json.dumps({"steps_per_second": round(steady_rate(marks))}))


if __name__ == "__main__":
    main()
