"""Times rejax's PPO with gymnax's CartPole: python -m benchmarks.peers.time_rejax REQUEST.

JAX compiles the env, acting and the update into one function. Actor and critic are separate networks.
"""

import time

import jax
from rejax import PPO

from benchmarks.workload import Request, is_timed, print_rate


def main():
    request = Request.from_argument()
    work = request.work
    trainer = PPO.create(
        env=work.env, num_envs=work.envs, num_steps=work.rollout, num_minibatches=work.minibatches,
        num_epochs=work.epochs, agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )  # fmt: skip
    state, iterate, marks = trainer.init_state(jax.random.PRNGKey(0)), jax.jit(trainer.train_iteration), []
    for _ in range(2):  # which are compiled, since the first changes some of the state's types
        state = iterate(state)
    while not is_timed(marks, request.seconds):
        state = jax.block_until_ready(iterate(state))
        marks.append((time.time(), len(marks) * work.batch))
    print_rate(marks)


if __name__ == "__main__":
    main()
