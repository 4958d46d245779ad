"""What an env declares is used, what can be checked is checked, and the rest is refused with its flag."""

import threading
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.checks.api import check
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.envs.making.source import EnvSource
from axiomrl.errors import EnvError, SettingsError
from axiomrl.experiment.checking import check_thoroughly
from axiomrl.storage.checkpoints import open_checkpoint
from tests import awkward_envs, simulators
from tests.awkward_envs import Cue
from tests.running import train_serially


def source_of(env, **settings):
    return EnvSource.probe(Config(env=env, **settings))


def steps_of(env, steps, count=1, **settings):
    """The rewards and the rows of so many random steps."""
    with closing(source_of(env, **settings).random_steps(count=count)) as results:
        return [
            (outcome.reward, {name: values.copy() for name, values in row.items()})
            for outcome, row in islice(results, steps)
        ]


def in_vector(env, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv):
    return lambda num_envs: kind([env] * num_envs, autoreset_mode=mode)


def limited():
    return gym.wrappers.TimeLimit(Cue(), 2)


def declares_its_horizon():
    (env := limited()).unwrapped.cfg = SimpleNamespace(is_finite_horizon=True)
    return env


@pytest.mark.parametrize("batched", [lambda env: env, in_vector], ids=["single", "vector"])
@pytest.mark.parametrize(
    ("env", "flag", "is_an_end"),
    [(limited, False, False), (limited, True, True), (declares_its_horizon, False, True)],
)
def test_a_time_limit_is_a_true_end_where_the_env_or_the_flag_says_so(batched, env, flag, is_an_end):
    _, row = steps_of(batched(env), 2, finite_horizon=flag)[-1]
    assert row["final"][0] and row["terminated"][0] == is_an_end


def test_a_simulator_with_a_finite_horizon_bootstraps_nothing():
    class Finite(simulators.TimeLimited):
        cfg = SimpleNamespace(is_finite_horizon=True)

    quick = {"num_envs": 32, "hidden": 4, "lr": 0.03, "gamma": 1, "minibatches": 2, "total_steps": 5000}
    train_serially(env=partial(Finite, limit=2), **quick)
    assert axiomrl.load("run").value([1]) == pytest.approx(1, abs=0.1)


def grouped(*groups):
    class Grouped(Cue):
        observation_space = spaces.Dict(dict.fromkeys(groups, Cue.observation_space))

        def show(self):
            return dict.fromkeys(groups, super().show())

    return Grouped


@pytest.mark.parametrize(
    "settings", [{"algo": "dqn", "replay_size": 99}, {"algo": "pqn"}, {"critic": "shared"}], ids=str
)
def test_no_kind_of_policy_sees_a_privileged_group(settings):
    train_serially(env=grouped("policy", "critic", "teacher"), total_steps=1, **settings)
    agent = axiomrl.load("run")
    assert [source.part.key for source in agent.policy.actor_inputs] == ["policy"]
    assert agent.act({"policy": [0, 1]}) in (0, 1)


def test_groups_that_may_not_be_privileged_need_the_flag():
    with pytest.raises(SettingsError, match="give --critic-keys enemies"):
        train_serially(env=grouped("actor", "enemies"))
    train_serially(env=grouped("actor", "enemies"), critic_keys=[], total_steps=1)
    assert len(axiomrl.load("run").policy.actor_inputs) == 2


class Clock:
    """Resets in the same step, and does not say so."""

    single_observation_space, single_action_space = spaces.Box(0, 5, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, length=5, size=None, info=None):
        self.num_envs, self.length, self.info = size or num_envs, length, {} if info is None else info

    def reset(self, **_):
        self.age = np.zeros(self.num_envs, np.float32)
        return self.age[:, None], self.info

    def step(self, action):
        self.age = (self.age + 1) % self.length
        return self.age[:, None], np.ones(self.num_envs), self.age == 0, self.age < 0, self.info


def test_a_reset_mode_is_never_guessed_and_a_wrong_one_is_found():
    with pytest.raises(SettingsError, match="Give --autoreset same-step"):
        source_of(Clock)
    assert "--autoreset" in check(Config(env=Clock), 9).faults["api"]
    assert not check(Config(env=Clock, autoreset="same-step"), 9).faults
    wrong = {"env": Clock, "env_kwargs": {"length": 1}, "autoreset": "next-step"}
    assert "--autoreset same-step" in check(Config(**wrong), 9).faults["mode"]
    with pytest.raises(EnvError, match="ended an episode in two steps running"):
        steps_of(steps=2, **wrong)


class TensorClock(Clock):
    def reset(self, **_):
        return torch.from_numpy(super().reset()[0]), {}

    def step(self, action):
        return *map(torch.from_numpy, super().step(action)[:4]), {}


@pytest.mark.parametrize("env", [Clock, TensorClock])
def test_a_reward_for_the_supposed_reset_step_fails_the_run(env):
    with pytest.raises(axiomrl.RunError, match=r"paid a reward.*--autoreset same-step"):
        train_serially(env=env, autoreset="next-step", num_envs=2, rollout=16, total_steps=64)


class NextStepClock(Clock, gym.vector.VectorEnv):
    def step(self, action):
        self.age = (self.age + 1) % self.length
        return self.age[:, None], np.sign(self.age), self.age == self.length - 1, self.age < 0, {}


@pytest.mark.parametrize("bonus", [0, 1])
def test_a_true_next_step_env_may_have_a_reward_wrapper(bonus):
    def make(num_envs):
        env = NextStepClock(num_envs)
        return gym.wrappers.vector.TransformReward(env, lambda reward: reward + bonus) if bonus else env

    assert steps_of(make, 12, autoreset="next-step")


def test_a_run_that_states_no_reset_mode_is_evaluated_once_it_is_given_one():
    run = train_serially(env=Clock, autoreset="same-step", total_steps=1)
    checkpoint = open_checkpoint(run.dir)
    unstated = replace(checkpoint, config=checkpoint.config.replace(autoreset="auto"))
    Path("earlier.pt").write_bytes(unstated.to_bytes())
    with pytest.raises(SettingsError, match="Give --autoreset"):
        axiomrl.evaluate("earlier.pt", trust_code=True)
    assert axiomrl.evaluate("earlier.pt", trust_code=True, autoreset="same-step")["mean_return"] == 5


def test_a_vector_env_of_a_fixed_size_trains_and_is_evaluated_at_it():
    fixed = {"env": Clock, "env_kwargs": {"size": 10}, "autoreset": "same-step"}
    run = train_serially(**fixed, total_steps=1)
    result = axiomrl.evaluate(run, 25)
    assert (run.steps, result["episodes"], result["mean_return"]) == (10 * 8, 25, 5)


class Reuses(Cue):
    shown = np.zeros(2, np.float32)

    def show(self):
        self.shown[:] = super().show()
        return self.shown


@pytest.mark.thorough
def test_final_observations_that_gymnasium_would_lose_are_refused():
    source_of(in_vector(Cue, AutoresetMode.SAME_STEP, AsyncVectorEnv))
    with pytest.raises(SettingsError, match="reuse their observation's array"):
        source_of(in_vector(Reuses, AutoresetMode.SAME_STEP, AsyncVectorEnv))


def masked(place, key):
    """Only the cue is allowed, which a random legal action therefore names."""

    def mask(env):
        return np.arange(2) == env.cue

    outer, _, inner = key.partition(".")
    own = {
        "info": {"info": lambda env: {outer: {inner: mask(env)} if inner else mask(env)}},
        "method": {key: mask},
        "observation": {
            "observation_space": spaces.Dict({"seen": Cue.observation_space, key: spaces.MultiBinary(2)}),
            "show": lambda env: {"seen": Cue.show(env), key: np.int8(mask(env))},
        },
    }
    return type("Masked", (Cue,), own[place])


@pytest.mark.parametrize("batched", [lambda env: env, in_vector], ids=["single", "vector"])
@pytest.mark.parametrize(
    ("place", "key"),
    [
        ("info", "action_masks"),
        ("info", "mask"),
        ("info", "can_do"),
        ("info", "rules.legal"),
        ("observation", "avail"),
        ("method", "valid_action_mask"),
    ],
)
def test_a_mask_under_another_key_is_refused_until_it_is_named(place, key, batched):
    env = batched(masked(place, key))
    with pytest.raises(SettingsError, match=f"give --mask-key {key};"):
        source_of(env)
    assert [reward[0] for reward, _ in steps_of(env, 9, mask_key=key)] == [1] * 9
    assert "action_mask" not in steps_of(env, 1, mask_key="none")[0][1]
    with pytest.raises(SettingsError, match="has no mask 'typo'"):
        source_of(env, mask_key="typo")


def test_a_named_mask_reaches_the_agent_and_a_simulator():
    class Renamed(simulators.EitherSimulator):
        def __init__(self, num_envs):
            super().__init__(num_envs, box=False, masked=True)
            self.info = {"legal": self.info["action_mask"]}

    with pytest.raises(SettingsError, match="--mask-key legal"):
        train_serially(env=Renamed)
    train_serially(env=Renamed, mask_key="legal", run_dir="simulator")  # which raises at a forbidden action
    agent = axiomrl.load(train_serially(env=masked("observation", "avail"), mask_key="avail", total_steps=1))
    assert [agent.act({"seen": [0, 0], "avail": flags}) for flags in np.eye(2)] == [0, 1]


def test_a_mask_that_only_steps_give_is_refused_and_other_infos_are_no_masks():
    late = type("Late", (Cue,), {"info": lambda env: {"action_masks": [1, 1]} if env.asked else {}})
    with pytest.raises(EnvError, match="--mask-key action_masks"):
        steps_of(late, 1)
    plain = {
        "illegal_action": False,
        "place": np.float32([0, 1]),
        "mask": np.ones(7, bool),
        "names": ["a", "b"],
    }
    steps_of(type("Plain", (Cue,), {"info": lambda _: plain, "is_valid_move": lambda _, move: True}), 1)


class Peak:
    largest = 1e-6

    def __call__(self, observation):
        self.largest = max(self.largest, float(observation.max()))
        return observation / self.largest


class CentresTensors(gym.vector.VectorWrapper):
    mean = 0

    def reset(self, **options):
        return torch.from_numpy(self.env.reset(**options)[0]), {}

    def step(self, actions):
        observation, *rest = self.env.step(actions)
        self.mean = 0.9 * self.mean + 0.1 * torch.as_tensor(observation).mean(0)
        return torch.as_tensor(observation) - self.mean, *rest


class CentresWithLock(awkward_envs.Centres):
    def __init__(self, env):
        super().__init__(env)
        self.held = SimpleNamespace(locks=[threading.Lock()])


class ScalesRewards(gym.RewardWrapper):
    count = square = 0

    def reward(self, reward):
        self.count += 1
        self.square += (reward**2 - self.square) / self.count
        return reward / (self.square**0.5 + 1e-8)


@pytest.mark.parametrize(
    "env",
    [
        lambda: CentresWithLock(Cue()),
        lambda: ScalesRewards(Cue()),
        lambda: gym.wrappers.NormalizeObservation(Cue()),
        lambda: gym.wrappers.NormalizeReward(Cue()),
        lambda: awkward_envs.Centres(Cue()),
        lambda: gym.wrappers.TransformObservation(Cue(), Peak(), None),
        in_vector(lambda: awkward_envs.Centres(Cue())),
        lambda num_envs: CentresTensors(in_vector(Cue)(num_envs)),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(env):
    with pytest.raises(SettingsError, match=r"keeps running statistics.*--normalize-obs"):
        source_of(env)
    source_of(env, wrapper_statistics=True)


class Biased(gym.ObservationWrapper):
    """Draws a bias for each episode, from a generator that no seed reaches."""

    def reset(self, **options):
        self.bias = np.float32(np.random.default_rng().integers(2, size=1))
        return super().reset(**options)

    def observation(self, observation):
        return observation + self.bias


class Delayed(gym.ObservationWrapper):
    before = np.zeros(2, np.float32)

    def observation(self, observation):
        shown, self.before = self.before, observation
        return shown


class Bonus(gym.RewardWrapper):
    visits = 0

    def reward(self, reward):
        self.visits += 1
        return reward + self.visits**-0.5


class PaysTheGain(gym.RewardWrapper):
    before = 0

    def reward(self, reward):
        gain, self.before = reward - self.before, reward
        return gain


@pytest.mark.parametrize("wrapper", [awkward_envs.Noise, Biased, Delayed, Bonus, PaysTheGain])
def test_noise_and_a_short_memory_are_no_statistics(wrapper):
    source_of(Cue, wrappers=wrapper)


def test_a_wrapper_that_passes_observations_on_sees_only_real_steps():
    logged = []

    class Logs(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            logged.append(self.unwrapped.age)
            return observation, reward - 0.1 * action, *rest

    steps_of(lambda: awkward_envs.Noise(Logs(Cue())), 3)
    assert logged == [1, 2, 3]


def test_minigrid_keeps_its_codes_under_any_wrapper_but_not_as_pixels():
    wrappers = pytest.importorskip("minigrid.wrappers")
    make = partial(gym.make, "MiniGrid-Empty-5x5-v0")
    coded = [make, in_vector(make), lambda: wrappers.ImgObsWrapper(wrappers.FullyObsWrapper(make()))]
    for env in [*coded, lambda: wrappers.RGBImgPartialObsWrapper(make(), tile_size=4)]:
        image = source_of(env).policy_map.layouts[0].observations[-1]
        assert image.kind == ("choices" if env in coded else "image")
        assert steps_of(env, 2)


def test_an_id_must_be_one_that_the_named_module_registers():
    with pytest.raises(SettingsError, match="json does not register CartPole-v1"):
        source_of("json:CartPole-v1")
    source_of("gymnasium:CartPole-v1")
    source_of(f"{__name__}:OwnCartPole-v0")


gym.register("OwnCartPole-v0", "gymnasium.envs.classic_control:CartPoleEnv")


class Keyed(Cue):
    def __init__(self, wages, size):
        assert wages == {1: 3, (0, 1): [(2,)]} and size == (4, 5)
        super().__init__(wage=wages[1])


def test_kwargs_keep_their_tuples_and_keys_in_a_stored_run():
    kwargs = {"wages": {1: np.int64(3), (0, 1): [(2,)]}, "size": (4, 5)}
    run = train_serially(env=Keyed, env_kwargs=kwargs, total_steps=1)
    assert axiomrl.evaluate(run, 1)["mean_return"] % 3 == 0
    assert axiomrl.train(run_dir="run", total_steps=run.steps + 1).steps > run.steps
    with pytest.raises(SettingsError, match=r"map\.walls is of the type set"):
        Config(env_kwargs={"map": {"walls": {1}}})


class Modeless(Cue):
    def __init__(self):
        super().__init__()


def test_an_id_that_takes_no_render_mode_is_made_without_one():
    gym.register("Modeless-v0", Modeless)
    EnvMaker.of(Config(env="Modeless-v0"), draws=True).single().close()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (partial(Clock, info=[]), "gives a list for its info"),
        (type("Old", (Cue,), {"reset": lambda self: np.zeros(2)}), "takes no seed.*old gym"),
        (type("Old", (Cue,), {"reset": lambda self, seed: np.zeros(2)}), "observation alone.*old gym"),
        (type("Old", (Cue,), {"step": lambda self, _: (np.zeros(2), 0, False, {})}), "four values.*old gym"),
    ],
)
def test_an_env_of_another_api_is_named_as_that(env, message):
    with pytest.raises((SettingsError, EnvError), match=message):
        steps_of(env, 1)


def test_flags_that_may_not_mean_presence_need_to_be_named():
    class Units(Cue):
        observation_space = spaces.Dict(units=spaces.Box(0, 1, (3, 2)), is_enemy=spaces.MultiBinary(3))

        def show(self):
            return self.observation_space.sample()

    with pytest.raises(SettingsError, match="cannot tell which slots"):
        train_serially(env=Units, encoder="set")


class Slow(Cue):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def pay(self, action):
        time.sleep(self.seconds)
        return 0


def test_check_takes_only_the_steps_that_it_has_time_for():
    findings = check(Config(env=Slow, env_kwargs={"seconds": 0.02}), 10**6, seconds=0.1)
    assert not findings.faults and "--max-seconds" in "".join(findings.facts)


@pytest.mark.thorough
def test_check_reports_an_env_that_hangs():
    findings = check_thoroughly(Config(env=Slow, env_kwargs={"seconds": 600}, step_timeout=3), 9, seconds=1)
    assert "without an answer" in findings.faults["raised"]
