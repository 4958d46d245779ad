"""Tries an algorithm with a feature of docs/features.md: python -m tests.crossing ALGO FEATURE DEVICE."""

import io
import json
import shlex
import sys
from contextlib import redirect_stdout
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import minari
import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer

import axiomrl
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.cli.flags import parse_flags
from axiomrl.models.value_scales import RewardUnit, ScaleChange
from tests.commands import axiomrl_command
from tests.experiment.test_export import served
from tests.running import SMALL, latest_checkpoint, weights_of
from tests.simulators import EitherSimulator
from tests.toy_envs import EitherActions, with_ids
from tests.toy_games import EitherTeam, EitherTuple

NEED_BOX = ("sac", "crossq", "td3", "fasttd3", "flashsac", "ddpg", "iql")
QUICK = SMALL | {
    "total_steps": 200,
    "hidden": 8,
    "minibatches": 2,
    "learning_starts": 40,
    "replay_ratio": 0.2,
    "lr": 0.05,
    "lr_schedule": "constant",
    "normalize_obs": False,
    "gamma": 0,  # an action changes nothing but its own reward
}
OBSERVATIONS = np.float32([(x, y) for x in (-0.3, 0, 0.3) for y in (-0.3, 0, 0.3)])
WHOLE_SPACE = np.float32([(x, y) for x in np.linspace(-1, 1, 5) for y in np.linspace(-1, 1, 5)])
TWO_POLICIES = ("several policies", "--population 2")
KEYS, TUPLES = "--obs-keys place grid --embed-keys grid", "a tuple of agents"
IN_PROCESSES = {"serial": False, "num_workers": 2}


def settings_for(algo, feature):
    """The plainest that the algorithm takes, apart from the feature."""
    box = feature == "Box actions" or (algo in NEED_BOX and feature not in ("Discrete actions", "masks"))
    many = feature in ("many agents", TUPLES, "several policies", "--self-play", "--team-reward 0.5")
    many |= algo in ("mappo", "qmix") and feature != "one agent"
    kwargs = {"box": box, "masked": feature == "masks"} | ({"ids": True} if feature == KEYS else {})
    settings = QUICK | {"algo": algo, "env": EitherTeam if many else EitherActions, "env_kwargs": kwargs}
    if feature == TUPLES:
        settings["env"] = EitherTuple
    if feature == KEYS:  # At the common rate, the CNN's units would die.
        settings |= {"lr": 0.005, "total_steps": 600}
    if feature == "--rnn transformer":  # The common rate is too high for so deep a network.
        settings |= {"lr": 0.005, "total_steps": 600}
    if feature == "--simulator":
        settings |= {"env": EitherSimulator, "env_kwargs": kwargs | {"agents": ["left", "right"] * many}}
    if find_algorithm(algo).learns_from == "dataset":
        dataset = _recorded(kwargs, are_alike=feature.startswith("--rnn"))
        settings |= {"dataset": dataset, "batch_size": 8, "eval_every": 10**6, "eval_episodes": 1}
    if algo in ("crossq", "flashsac"):  # or its actor would get only ten steps
        settings["actor_delay"] = 1
    if (
        algo == "qmix" and feature != KEYS
    ):  # whose mixer overshoots at the common rate, and so needs more steps
        settings |= {"lr": 0.02, "total_steps": 600}
    if algo == "dagger":
        settings["teacher"] = partial(_taught_action, **kwargs)
    if feature == "--hindsight" and not many:
        settings["wrappers"] = WithGoals
    if algo == "flashsac":
        settings |= {"critic_hidden": 8, "atoms": 21}
    if feature.startswith("--cost-key"):
        settings["env_kwargs"] = kwargs | {"cost": 1}
    if feature.startswith("--imitate"):
        feature = f"--imitate {_recorded(kwargs)} --imitate-weight 0.5"
    feature = feature.replace("--symmetry FILE:FUNCTION", "--symmetry tests.crossing:flipped")
    if feature == "several policies":
        settings["policies"] = {"left": "one", "right": "other"}
    if feature in TWO_POLICIES:  # each gets half of the steps
        settings["replay_ratio"] *= 2.5
    feature = feature.replace("--head FILE:CLASS", "--head tests.own_heads:Plain")
    feature = feature.replace("--rnn FILE:CLASS", "--rnn tests.torch_parts:Elman")
    feature = feature.replace("--tasks", """--tasks '{"one": {}, "other": {}}' --observe-task""")
    given = deepcopy(_settings_of_flags(feature)) if feature.startswith("--") else {}
    return settings | {"serial": True} | (IN_PROCESSES if given.keys() & {"ray", "learners"} else {}) | given


@cache  # each feature is tried with many algorithms, and parsing takes longer than a refusal
def _settings_of_flags(flags):
    return parse_flags(shlex.split(flags)).given()


def attempt(algo, feature, device="cpu"):
    """Raises SettingsError if the pair is refused, and anything else if it does not work."""
    settings = settings_for(algo, feature) | {"device": device}
    if device != "cpu" and "learners" not in settings:  # so that a capture that fails is an error
        settings["cuda_graphs"] = True
    run = axiomrl.train(**settings, run_dir="run")
    assert (run.status, run.restarts) == ("finished", 0) and run.steps >= 200 and run.gradient_steps > 0
    assert len(latest_checkpoint("run")["algorithms"]) == 1 + (feature in TWO_POLICIES)
    _has_learned(settings)
    AFTERWARDS.get(feature, lambda *_: None)(run, settings)


def _best_action(box, masked, **_):
    return 1 if box or masked else 2


def flipped(observation, action):
    return -observation, action


def _taught_action(observation, box, masked, **_):
    return np.ones(1) if box else _best_action(box, masked)


class WithGoals(gym.Wrapper):
    """Whose goals change no reward, as long as the action is shown as the one that was achieved."""

    def __init__(self, env):
        super().__init__(env)
        goal = gym.spaces.Box(-9, 9, (1,))
        self.observation_space = gym.spaces.Dict(
            observation=env.observation_space, achieved_goal=goal, desired_goal=goal
        )

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return _with_goals(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return _with_goals(observation, reward), reward, *rest

    def compute_reward(self, achieved, desired, info):
        return achieved[..., 0]


def _with_goals(observation, achieved=0):
    return {
        "observation": observation,
        "achieved_goal": np.float32([achieved]),
        "desired_goal": np.zeros(1, np.float32),
    }


def _greedy_actions(settings, observations=OBSERVATIONS):
    """A row for each policy and member, with a column for each observation."""
    mask, actions = [1, 1, 0] if settings["env_kwargs"]["masked"] else None, []
    for policy in settings.get("policies", [None]):
        for member in range(settings.get("population", 1)):
            agent = axiomrl.load("run", policy=policy, member=member, task=min(settings.get("tasks", [None])))
            for observation in map(with_ids, observations) if "obs_keys" in settings else observations:
                agent.reset()
                actions.append(
                    float(
                        np.sum(
                            agent.act(
                                _with_goals(observation) if "wrappers" in settings else observation, mask
                            )
                        )
                    )
                )
    return np.reshape(actions, (-1, len(observations)))


def _has_learned(settings):
    """The env pays for high actions. Each policy's mean must be well above chance, which is 0 in a Box."""
    actions, box, masked = _greedy_actions(settings), *map(settings["env_kwargs"].get, ("box", "masked"))
    enough = 0.3 if box else 0.75 * _best_action(box, masked)  # chance gets half of the best choice
    assert (actions.mean(1) > enough).all(), actions


def _resumes(run, settings):
    """With rates of almost 0, all networks must end where the first start left them."""
    (before,) = latest_checkpoint("run")["algorithms"]
    # A scale that moves would take the critic's last layer with it, at any rate.
    with patch.object(ScaleChange, "apply_to"), patch.object(RewardUnit, "rescale", return_value=1.0):
        resumed = axiomrl.train(run_dir="run", total_steps=2 * run.steps, lr=1e-9, target_rate=1e-9)
    assert resumed.steps >= 2 * run.steps and resumed.gradient_steps > run.gradient_steps
    (after,) = latest_checkpoint("run")["algorithms"]
    torch.testing.assert_close(_networks_in(after), _networks_in(before))


def _networks_in(state):
    """Without the running statistics and the exploration, which move at any rate."""
    moving = ("inputs.", "returns.", "reward_unit.", "head.exploration", "critics.norms.", "critics.unit.")
    tensors = state["policy"] | state.get("private", {})
    return {
        name: tensor
        for name, tensor in tensors.items()
        if not name.startswith(moving)
        and not name.endswith(("atoms.largest_value", "norm.mean", "norm.variance"))
    }


def _repeats_in_processes(run, settings):
    axiomrl.train(**settings | IN_PROCESSES, run_dir="apart")
    teacher = settings.get("teacher")  # an object, which a config file cannot hold
    axiomrl.train("apart/config.yaml", serial=True, run_dir="again", teacher=teacher)
    assert weights_of("apart").equal(weights_of("again"))


def _evaluates(run, settings):
    """An episode has five steps, each of which pays its action."""
    with redirect_stdout(io.StringIO()) as printed:
        axiomrl_command("eval", "run", "--episodes", 4, "--json")
    result, actions = json.loads(printed.getvalue()), _greedy_actions(settings, WHOLE_SPACE)
    assert (result["episodes"], result["mean_length"], result["steps"]) == (4, 5, run.steps)
    assert actions.min() - 0.05 < result["mean_return"] / 5 < actions.max() + 0.05


def _exports(suffix, run, settings):
    """The file, served as a user would, acts as `Agent.act` does."""
    axiomrl_command("export", "run", "--output", file := Path(f"policy{suffix}"))
    (actions,), (expected,) = served(file)([WHOLE_SPACE]), _greedy_actions(settings, WHOLE_SPACE)
    np.testing.assert_allclose(actions.ravel(), expected, atol=1e-4)


def _resumes_and_evaluates(run, settings):
    # Long enough for a replay, which is not saved, to fill again.
    resumed = axiomrl.train(run_dir="run", total_steps=run.steps + 120)
    assert resumed.gradient_steps > run.gradient_steps
    _evaluates(resumed, settings)


def _came_from_a_node(run, settings):
    assert "local" not in run.node_steps and sum(run.node_steps.values()) == run.steps


AFTERWARDS = {
    "resuming": _resumes,
    "--deterministic": _repeats_in_processes,
    "eval": _evaluates,
    "masks": _evaluates,
    "--simulator": _evaluates,
    "--cost-key cost --cost-limit 9": _resumes_and_evaluates,
    "--imitate DATASET": _resumes_and_evaluates,
    "--symmetry FILE:FUNCTION": _resumes_and_evaluates,
    "export to .pt2": partial(_exports, ".pt2"),
    "export to .onnx": partial(_exports, ".onnx"),
    "--ray local": _came_from_a_node,
}


def _recorded(kwargs, are_alike=False):
    """A dataset of a teacher who takes the best action four times in five, and otherwise 0.

    A large network learns by heart where that was. If the episodes `are_alike`, no observation gives it away.
    """
    if "taught-v0" in minari.list_local_datasets():
        return "taught-v0"
    env, episodes = EitherActions(**kwargs), []
    for seed in range(5):
        actions = _best_action(**kwargs) * (np.arange(5) != seed)
        actions = np.float32(actions[:, None]) if kwargs["box"] else actions
        first = env.reset(seed=0 if are_alike else seed)[0]
        seen, rewards, terminations, truncations, _ = map(list, zip(*map(env.step, actions), strict=True))
        seen = [first, *seen]
        episodes.append(
            EpisodeBuffer(
                observations=concatenate(
                    env.observation_space, seen, create_empty_array(env.observation_space, 6)
                ),
                actions=actions,
                rewards=rewards,
                terminations=terminations,
                truncations=truncations,
                infos={name: np.stack([each] * 6) for name, each in env.info.items()},
            )
        )
    minari.create_dataset_from_buffers(
        "taught-v0", episodes, observation_space=env.observation_space, action_space=env.action_space
    )
    return "taught-v0"


if __name__ == "__main__":
    attempt(*sys.argv[1:])
