import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from mpe2 import simple_spread_v4
from pettingzoo.classic import connect_four_v3

import axiomrl
from tests.commands import axiomrl_command
from tests.running import latest_checkpoint, metrics_of, train_serially

TICTACTOE = "pettingzoo.classic.tictactoe_v3:env"


@pytest.mark.thorough
def test_self_play_on_its_preset_soon_beats_chance_at_tic_tac_toe(capsys):
    axiomrl.train(env=TICTACTOE, self_play=True, serial=True, total_steps=12_000, num_envs=16, run_dir="run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["gamma"] == 1
    axiomrl_command("eval", "run", "--opponent", "random", "--episodes", 200, "--json")
    result = json.loads(capsys.readouterr().out)
    assert result["win_rate"] > 0.65 > 0.25 > result["loss_rate"]


def test_simple_tag_gets_a_policy_for_each_kind_of_agent_and_is_filmed():
    train_serially(env="mpe2.simple_tag_v4:parallel_env", total_steps=500)
    assert list(latest_checkpoint("run")["agents"]["roles"]) == ["adversary", "agent"]
    last = metrics_of("run")[-1]
    by_agent = (3 * last["policy/adversary/episode_return"] + last["policy/agent/episode_return"]) / 4
    assert last["episode_return"] == pytest.approx(by_agent)
    axiomrl_command("play", "run", "--video", "tag.mp4", "--opponent", "random")
    assert Path("tag.mp4").stat().st_size > 1000


@pytest.mark.thorough
def test_mappo_and_check_take_a_parallel_env_and_its_state(capsys):
    name, env = "mpe2.simple_spread_v4:parallel_env", simple_spread_v4.parallel_env()
    agent = axiomrl.load(train_serially(env=name, algo="mappo", total_steps=400).dir)
    assert metrics_of("run")[-1]["episode_length"] == 25  # the env's max_cycles
    seen, state = env.reset(seed=0)[0]["agent_0"], env.state()
    env.reset(seed=1)
    assert agent.value(seen, state) != agent.value(seen, env.state())

    axiomrl_command("check", name, "--steps", 50)
    printed = capsys.readouterr().out
    assert "Policy 'shared' would play agent_0, agent_1, agent_2." in printed
    assert "2 episodes ended in 50 steps." in printed


@pytest.mark.thorough
def test_mappo_and_check_take_a_turn_based_env_and_its_masks(capsys):
    name, env = "pettingzoo.classic.connect_four_v3:env", connect_four_v3.env()
    run = train_serially(env=name, algo="mappo")
    assert run.episode_return == 0  # the game is zero-sum, unless an illegal move costs one side alone
    env.reset(seed=0)
    agent, empty = axiomrl.load(run.dir), {player: env.observe(player) for player in env.agents}
    seen = empty["player_0"]
    assert [agent.act(seen, mask=only) for only in np.eye(7)] == list(range(7))
    env.step(3)
    assert agent.value(seen, empty) != agent.value(seen, empty | {"player_1": env.observe("player_1")})

    axiomrl_command("check", name, "--steps", 50)
    assert "Policy 'shared' would play player_0, player_1." in capsys.readouterr().out


def test_a_central_critic_takes_an_env_whose_state_is_no_method():
    assert train_serially(env="pettingzoo.classic.rps_v2:parallel_env", algo="mappo").status == "finished"
