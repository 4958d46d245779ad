"""The families of batched simulators, against their packages' own interfaces. JAX's are thorough tests."""

import json
import logging
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.making import families
from axiomrl.envs.making.maker import EnvMaker
from tests.commands import axiomrl_command
from tests.running import metrics_of, train_serially

with_jax = [pytest.mark.thorough, pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")]
needs_jax = lambda test: with_jax[0](with_jax[1](test))  # noqa: E731


def make(env, count, **kwargs):
    return EnvMaker.of(Config(env=env, env_kwargs=kwargs)).simulator(count, 0, "cpu")


@pytest.mark.parametrize(
    "env",
    ["mjlab:Mjlab-Cartpole-Balance", "pgx:minatar-breakout", "playground:CartpoleSwingup", "vmas:balance"],
)
def test_a_missing_extra_gives_the_install_command(env, monkeypatch):
    monkeypatch.setattr(families, "find_spec", lambda name: None)
    with pytest.raises(axiomrl.SettingsError, match=rf"pip install '\.\[{env.partition(':')[0]}\]'"):
        axiomrl.train(env=env)


@pytest.mark.parametrize(
    ("env", "kwargs", "policies"),
    [
        ("vmas:balance", {}, 1),
        ("vmas:simple_tag", {"continuous_actions": False}, 2),
        ("vmas:simple_speaker_listener", {}, 2),
    ],
)
def test_vmas_trains_with_mappo_on_its_preset(env, kwargs, policies, caplog, capsys):
    caplog.set_level(logging.INFO, "axiomrl")
    train_serially(env=env, algo="mappo", env_kwargs=kwargs | {"max_steps": 6}, minibatches=1, total_steps=1)
    last = metrics_of("run")[-1]
    assert "Preset: vmas." in caplog.text and (last["episodes"], last["episode_length"]) == (4, 6)
    assert sum(name.endswith("/episode_return") for name in last) == policies * (policies > 1)
    capsys.readouterr()
    axiomrl_command("eval", "run", "--json", "--episodes", 3)
    assert json.loads(capsys.readouterr().out)["mean_length"] == 6


def test_vmas_resets_only_the_envs_that_ended_and_keeps_their_final_observations():
    env = make("vmas:balance", 3, max_steps=5)
    env.reset(seed=0)
    env._world.steps[1] = 4
    pushes = {agent: torch.ones(3, 2) for agent in env.batched_agents}
    observations, _, terminated, truncated, info = env.step(pushes)
    assert truncated.tolist() == [False, True, False] and not terminated.any()
    now, final = observations["agent_0"], info["final_obs"]["agent_0"]
    assert now[::2].equal(final[::2]) and final[1, 2:4].any() and not now[1, 2:4].any()  # its speed


@needs_jax
def test_a_minatar_game_steps_as_pgx_does_and_restarts_in_the_same_step():
    import jax
    import pgx

    env, game = make("pgx:minatar-breakout", 4, sticky_action_prob=0), pgx.make("minatar-breakout")
    first, _ = env.reset(seed=1)
    states, step = env._states, jax.jit(jax.vmap(game.step))
    idle, keys = jax.numpy.zeros(4, "int32"), jax.random.split(jax.random.PRNGKey(0), 4)
    for _ in range(20):
        observation, reward, terminated, _, info = env.step(idle)
        states = step(states, idle, keys)
        assert np.array_equal(info["final_obs"], states.observation)
        assert np.array_equal(reward, states.rewards[:, 0]) and np.array_equal(terminated, states.terminated)
        if terminated.any():
            break
    ended = np.asarray(terminated)
    assert ended.any() and np.array_equal(observation[ended][..., 3], first[ended][..., 3])  # all bricks


@needs_jax
@pytest.mark.parametrize(
    ("env", "kwargs", "preset"),
    [
        *(
            (f"pgx:minatar-{game}", {"max_steps": 5}, "minatar")
            for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
        ),
        *(
            (f"playground:{task}", {"episode_length": 5}, "dm-control")
            for task in ("CartpoleSwingup", "ReacherEasy", "CheetahRun")
        ),
    ],
)
def test_a_jax_family_trains_in_a_learners_process_and_evaluates(env, kwargs, preset, launch):
    flags = ("--num-envs", 4, "--rollout", 16, "--minibatches", 2, "--total-steps", 128, "--eval-every", 128)
    run = launch("--env", env, "--env-kwargs", json.dumps(kwargs), *flags)
    assert run.wait() == 0 and f"Preset: {preset}." in run.output, run.output
    assert metrics_of(run.dir)[-1]["episode_length"] == 5 and run.summary["restarts"] == 0
    assert json.loads((run.dir / "evaluations.jsonl").read_text())["mean_length"] == 5


@needs_jax
def test_a_users_jax_env_is_learned_and_jax_is_told_not_to_take_the_whole_gpu(launch, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    run = launch(
        "--env", "tests.ext.jax_quiz:JaxQuiz", "--num-envs", 32, "--total-steps", 30_000, "--lr", 0.01
    )
    assert run.wait() == 0 and run.summary["episode_return"] > 0.9, run.output
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    axiomrl_command("check", "tests.ext.jax_quiz:JaxQuiz", "--steps", 5)
