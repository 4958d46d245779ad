"""Which parts a network reads, ids and their embeddings, raw integers, and pretrained encoders."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import axiomrl
from axiomrl import SettingsError
from axiomrl.config.settings import Config
from axiomrl.envs.making.source import EnvSource
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.selection import Selection
from axiomrl.models.policy import ActorCriticPolicy
from axiomrl.models.prototypes import built_once
from axiomrl.models.summary import summary
from axiomrl.storage.checkpoints import open_checkpoint
from axiomrl.usercode.loading import new_version
from tests.commands import axiomrl_command
from tests.crossing import WithGoals
from tests.experiment.test_export import served
from tests.running import latest_checkpoint, train_serially
from tests.toy_envs import EitherActions
from tests.toy_games import EitherTuple

GRID = spaces.Box(-2, 40, (3, 4), np.int16)
KEYS = {"obs_keys": ["grid", "word"], "embed_keys": ["grid", "word"]}


class Quiz(gym.Env):
    """Pays for the parity of an id in a grid, which its size as a number says nothing of."""

    observation_space = spaces.Dict(
        grid=GRID, word=spaces.Box(0, 9, (2,), np.int32), noise=spaces.Box(-1, 1, (50,))
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        grid = np.zeros((3, 4), np.int16)
        grid[1, 2] = self.np_random.integers(-2, 41)
        self.seen = {"grid": grid, "word": np.int32([3, 9]), "noise": np.zeros(50, np.float32)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen["grid"][1, 2] % 2), True, False, {}


def policy_of(observations, **settings):
    config = Config(**settings)
    layout = Layout.of(observations, spaces.Discrete(2), {}, selection=Selection.of(config))
    return ActorCriticPolicy(layout.stacked(config.history), config)


class Spy(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.shapes = shapes

    def forward(self, parts):
        self.given = parts
        return torch.zeros(2, 1)


def test_only_the_parts_that_are_read_are_stored_and_ids_keep_their_dtype():
    space = spaces.Dict({**Quiz.observation_space, "graph": spaces.Sequence(spaces.Discrete(2))})
    policy = policy_of(space, obs_keys="grid", embed_keys="grid", critic_keys="word")
    assert policy.layout.fields == {
        'observation["grid"]': ((3, 4), "int16"),
        'observation["word"]': ((2,), "float32"),
    }
    assert [source.part.key for source in policy.actor_inputs] == ["grid"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"obs_keys": "gird"}, "'gird' is not among the keys.*grid"),
        ({"embed_keys": "gird"}, "'gird' is not among the keys.*grid"),
        ({"embed_keys": "noise"}, "is for integer ids.*float32"),
        ({"embed_keys": "count"}, "goes from 0 to 2,147,483,647"),
        ({"embed_keys": "grid", "obs_keys": "word"}, "add it to --obs-keys"),
        ({"embed_keys": "grid", "raw_keys": "grid"}, "both --embed-keys and --raw-keys"),
    ],
)
def test_keys_that_make_no_sense_are_refused(settings, message):
    space = spaces.Dict({**Quiz.observation_space, "count": spaces.Box(0, 2**31 - 1, (1,), np.int32)})
    with pytest.raises(SettingsError, match=message):
        policy_of(space, **settings)


@pytest.mark.parametrize("history", [1, 2])
def test_each_cell_of_a_grid_gets_the_vectors_of_its_ids_as_channels(history):
    space = spaces.MultiDiscrete(np.full((4, 5, 2), 7), start=np.full((4, 5, 2), 3))
    policy = policy_of(space, embed_keys="observation", embed_size=3, encoder=Spy, history=history)
    ids = torch.randint(3, 10, (2, history, 4, 5, 2))
    policy.actor(policy.prepare({"observation": ids.squeeze(1)}))
    encoder = policy.actor.encoder
    (table,) = encoder.embeddings.parameters()
    assert encoder.network.shapes == (history * 2 * 3, 4, 5) and table.shape == (7, 3)
    for row, y, x in np.ndindex(2, 4, 5):
        expected = torch.cat([table[own - 3] for own in ids[row, :, y, x].flatten()])
        assert encoder.network.given[row, :, y, x].equal(expected)


def test_raw_integers_are_exact_and_unnormalized_pixels_go_from_0_to_1():
    space = spaces.Dict(
        big=spaces.Box(0, 2**62, (1,), np.int64),
        small=spaces.Box(0, 9, (1,), np.uint16),
        pixels=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    )
    policy = policy_of(space, raw_keys=["big", "small"], unnormalized_keys="pixels", encoder=Spy)
    rows = policy.layout.empty_rows(1)
    seen = {"big": np.int64([2**60 + 1]), "small": np.uint16([7]), "pixels": np.full((8, 8, 3), 51, np.uint8)}
    policy.layout.write(rows, 0, seen, {})
    parts = policy.prepare({name: torch.from_numpy(values) for name, values in rows.items()})
    assert parts["big"].dtype == parts["small"].dtype == torch.int64
    assert (parts["big"].item(), parts["small"].item()) == (2**60 + 1, 7)
    assert parts["pixels"].allclose(torch.full((1, 3, 8, 8), 0.2))
    assert [source.normalizer for source in policy.all_inputs] == [None] * 3


def test_the_summary_names_each_keys_encoder_and_counts_the_weights():
    policy = policy_of(Quiz.observation_space, embed_keys="grid", critic="shared", hidden=[8])
    of_grid = 43 * 16 + (16 * 9 + 1) * 16 + (12 * 16 + 1) * 128
    total = of_grid + (52 + 1) * 8 + (128 + 8 + 1) * 3
    assert summary(policy).splitlines() == [
        f"Network: {total:,} weights.",
        "  actor and critic: grid [3, 4] (43 ids, embedded in 16) -> grid CNN",
        "  actor and critic: word [2], noise [50] -> MLP 8",
    ]


@pytest.mark.thorough
def test_embedded_ids_are_learned_resumed_and_played_without_the_unread_parts(caplog):
    caplog.set_level(logging.INFO)
    settings = {"num_envs": 16, "minibatches": 4, "lr": 3e-3, "lr_schedule": "constant", "critic": "shared"}
    train_serially(env=Quiz, **KEYS, **settings, total_steps=1500)
    assert "grid [3, 4] (43 ids, embedded in 16) -> grid CNN" in caplog.text
    run = axiomrl.train(run_dir="run", total_steps=3000)
    assert axiomrl.evaluate(run, 50)["mean_return"] > 0.9
    agent, seen = axiomrl.load(run), Quiz().reset(seed=0)[0]
    assert agent.act(seen) == agent.act({key: seen[key] for key in ("grid", "word")})
    with pytest.raises(ValueError, match=r'41, which is outside its space, in observation\["grid"\]'):
        agent.act(seen | {"grid": np.full((3, 4), 41)})


class Table(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids):
        return self.table(ids)


@pytest.mark.thorough
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize(
    "settings", [KEYS, KEYS | {"history": 2}, {"obs_keys": "word", "raw_keys": "word", "encoder": Table}]
)
def test_an_export_takes_ids_in_the_envs_dtype_and_acts_as_the_agent(settings, suffix):
    agent = axiomrl.load(train_serially(env=Quiz, **settings))
    axiomrl_command("export", "run", "--output", file := Path(f"policy{suffix}"))
    Quiz.observation_space.seed(0)
    seen = [Quiz.observation_space.sample() for _ in range(40)]
    inputs = [np.stack([own[source.part.key] for own in seen]) for source in agent.policy.actor_inputs]
    state = [np.zeros((40, 12 + 2 + 1), np.float32)] * ("history" in settings)
    assert served(file)(inputs + state)[0].tolist() == agent.act(seen).tolist()


class Shifted(gym.Env):
    """Its ids are 5 to 7, so a row of zeros anywhere in the pipeline would be out of the table."""

    observation_space, action_space = spaces.Box(5, 7, (2,), np.int16), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.int16([5, 7]), {}

    def step(self, action):
        return self.np_random.integers(5, 8, 2, np.int16), 1.0, False, self.np_random.random() < 0.2, {}


def shifted_envs(num_envs):
    return gym.vector.SyncVectorEnv([Shifted] * num_envs, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


@pytest.mark.thorough
@pytest.mark.parametrize("env", [Shifted, shifted_envs])
@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "ppo", "history": 2, "compile": True, "lr": 1e-12},
        {"algo": "dqn", "rnn": "gru", "learning_starts": 40},
        {"algo": "dqn", "history": 2, "learning_starts": 40, "compile": True},
    ],
)
def test_ids_that_do_not_start_at_0_pass_through_memory_replay_and_compiled_code(env, settings):
    run = train_serially(env=env, embed_keys="observation", **settings)
    assert (run.status, run.restarts) == ("finished", 0) and run.gradient_steps > 0
    assert run.metrics[-1].get("kl", 0) < 1e-9


def test_a_run_that_learned_from_raw_integers_as_floats_still_gets_floats():
    checkpoint = open_checkpoint(train_serially(env=Quiz, raw_keys="word", total_steps=32))
    today = checkpoint.policy_map
    earlier = today.changed(
        lambda layout: replace(layout, observations=tuple(part.as_floats for part in layout.observations))
    )
    fitted = replace(checkpoint, policy_map=earlier).fitted("Quiz", today)
    assert [own.fields['observation["word"]'][1] for own in (today, fitted)] == ["int32", "float32"]


@pytest.mark.thorough
def test_a_teacher_and_hindsight_still_get_the_parts_that_the_network_does_not_read():
    teacher = train_serially(env=Quiz, **KEYS, run_dir="teacher", total_steps=32)
    student = train_serially(env=Quiz, algo="dagger", teacher=teacher, obs_keys="noise", total_steps=32)
    assert axiomrl.load(student).act({"noise": np.zeros(50)}) in (0, 1)
    assert axiomrl.evaluate(student, 2)["episodes"] == 2
    goals = {"env": EitherActions, "env_kwargs": {"box": False, "masked": False}, "wrappers": WithGoals}
    goals |= {"algo": "dqn", "hindsight": True, "learning_starts": 40, "n_step": 1}
    run = train_serially(**goals, obs_keys=["observation", "desired_goal"], run_dir="goals")
    assert run.gradient_steps > 0 and len(axiomrl.load(run).policy.all_inputs) == 2
    with pytest.raises(SettingsError, match="needs desired_goal among the --obs-keys"):
        train_serially(**goals, obs_keys="observation", run_dir="refused")


def test_a_central_critic_reads_the_other_agents_keys_as_they_do():
    kwargs = {"box": False, "masked": False, "ids": True}
    config = Config(env=EitherTuple, env_kwargs=kwargs, critic="central", obs_keys="grid", embed_keys="grid")
    (layout,) = EnvSource.probe(config).policy_map.layouts
    assert [(part.key, part.kind) for part in layout.global_parts] == [
        (f"global_state.agent_{agent}.grid", "ids") for agent in range(2)
    ]


class Pretrained(nn.Sequential):
    """Notes each call of its constructor. Its first layer is frozen."""

    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 4), nn.Linear(4, 4))
        with Path("builds").open("a") as builds:
            print(os.getpid(), file=builds)
        nn.init.constant_(self[0].weight, 0.25)
        self[0].requires_grad_(False)


@pytest.mark.parametrize(
    "settings",
    [
        {"curiosity": "rnd"},
        {"env": "Pendulum-v1", "algo": "td3", "learning_starts": 40, "replay_ratio": 0.1, "hidden": 8},
        pytest.param({"serial": False, "num_workers": 2, "eval_every": 100}, marks=pytest.mark.thorough),
    ],
)
def test_an_encoder_is_built_once_in_each_process_and_keeps_its_frozen_weights(settings):
    train_serially(encoder=Pretrained, **settings)
    assert set(Counter(Path("builds").read_text().split()).values()) == {1}
    for use in (axiomrl.load, lambda run: axiomrl.evaluate(run, 1)):
        Path("builds").unlink()
        use("run")
        assert len(Path("builds").read_text().split()) == 1
    (state,) = latest_checkpoint("run")["algorithms"]
    weights = state["policy"] | state["private"]
    frozen, trained = (
        [own for name, own in weights.items() if name.endswith(f"network.{layer}.weight")] for layer in (0, 1)
    )
    copies = 4 if state["private"] else 2  # the actor's and the critic's, and those of targets or of RND
    assert len(frozen) == copies and all(own.eq(0.25).all() for own in frozen)
    assert len({own.sum().item() for own in trained}) == copies


def test_a_network_whose_copy_would_use_the_originals_weights_is_built_again():
    def build():
        network = nn.Sequential(nn.Linear(1, 1))
        network.forward = lambda values: network[0](values)
        return network

    with new_version():
        _, second = (built_once("key", 0, build) for _ in range(2))
    second(torch.ones(1)).backward()
    assert second[0].weight.grad is not None


def test_each_seed_and_each_start_builds_its_own_encoder():
    with new_version():
        first, again, other = (built_once("key", seed, lambda: nn.Linear(2, 2)).weight for seed in (0, 0, 1))
    assert first.equal(again) and first is not again and not first.equal(other)
    with new_version():
        assert isinstance(built_once("key", 0, nn.Identity), nn.Identity)
