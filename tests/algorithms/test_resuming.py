"""An algorithm that was saved and loaded goes on as if it had never stopped."""

import io
from copy import deepcopy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import axiomrl
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.algorithms.sac import SAC
from axiomrl.config.own_settings import fixed_settings
from axiomrl.config.types import BUILT_IN_ALGORITHMS
from tests.algorithms.plain import BOX, random_minibatch
from tests.batches import CHOICE, acted_batch, flat_parameters, make_algorithm, make_qmix
from tests.running import train_serially

SETTINGS = {"hidden": 8, "lr": 0.01, "target_rate": 0.1, "epochs": 2, "minibatches": 2}


def train(algorithm, actions, seeds):
    """One update for each seed, which fixes its batch and its noise."""
    for seed in seeds:
        torch.manual_seed(seed)
        if algorithm.learns_from == "rollouts":
            algorithm.update(acted_batch(algorithm.policy), progress=seed / 10)
        else:
            algorithm.learn(random_minibatch(actions))


@pytest.mark.parametrize("algo", BUILT_IN_ALGORITHMS)
def test_a_loaded_state_gives_the_same_weights_as_never_stopping(algo):
    actions = CHOICE if algo in ("dqn", "rainbow", "pqn", "qmix") else BOX
    settings = SETTINGS | fixed_settings(find_algorithm(algo))
    if algo == "dagger":
        settings["teacher"] = lambda observation: observation[:2]
    make = make_qmix if algo == "qmix" else partial(make_algorithm, algo, actions=actions)
    unbroken, resumed = make(**settings), make(**settings)
    assert not flat_parameters(unbroken.policy).equal(flat_parameters(resumed.policy))

    train(unbroken, actions, range(3))  # an odd number, which leaves TD3 between two steps of its actor
    torch.save(unbroken.state_dict(), file := io.BytesIO())
    saved = flat_parameters(unbroken.policy)
    train(unbroken, actions, range(3, 7))

    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(resumed, actions, range(3, 7))
    assert not flat_parameters(resumed.policy).equal(saved)
    assert_close(resumed.policy.state_dict(), unbroken.policy.state_dict(), atol=0, rtol=0)
    assert resumed.gradient_steps == unbroken.gradient_steps


@pytest.mark.thorough
def test_a_resumed_run_has_its_target_networks_temperature_and_moments_back(monkeypatch):
    learn, before, after = SAC.learn, [], []

    def state_of(sac):
        return {
            "policy": flat_parameters(sac.policy),
            "target": flat_parameters(sac.target),
            "temperature": flat_parameters(sac.log_temperature),
            "optimizers": deepcopy(sac.state_dict()["optimizers"]),
        }

    def noting(self, batch):
        before.append(state_of(self))
        errors = learn(self, batch)
        after.append(state_of(self))
        return errors

    monkeypatch.setattr(SAC, "learn", noting)
    monkeypatch.setattr(SAC, "scales_rewards", False)  # which would move the last layer before each block
    quick = {"hidden": 8, "batch_size": 8, "learning_starts": 40, "replay_ratio": 0.1, "total_steps": 100}
    first = train_serially(algo="sac", env="Pendulum-v1", **quick)
    axiomrl.train(run_dir="run", total_steps=2 * first.steps)

    new, stopped, resumed = before[0], after[first.gradient_steps - 1], before[first.gradient_steps]
    assert not any(stopped[name].equal(new[name]) for name in ("policy", "target", "temperature"))
    assert_close(resumed, stopped, atol=0, rtol=0)
