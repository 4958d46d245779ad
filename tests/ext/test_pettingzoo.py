import json
from pathlib import Path

import pytest
import yaml

import axiomrl
from tests.commands import axiomrl_command
from tests.running import latest_checkpoint, metrics_of, train_serially

TICTACTOE = "pettingzoo.classic.tictactoe_v3:env"


def test_self_play_on_its_preset_soon_beats_chance_at_tic_tac_toe(capsys):
    axiomrl.train(env=TICTACTOE, self_play=True, serial=True, total_steps=12_000, num_envs=16, run_dir="run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["gamma"] == 1
    axiomrl_command("eval", "run", "--opponent", "random", "--episodes", 200, "--json")
    result = json.loads(capsys.readouterr().out)
    assert result["win_rate"] > 0.65 > 0.25 > result["loss_rate"]


def test_simple_tag_gets_a_policy_for_each_kind_of_agent_and_is_filmed():
    train_serially(env="mpe2.simple_tag_v4:parallel_env", total_steps=500)
    assert list(latest_checkpoint("run")["roster"]["roles"]) == ["adversary", "agent"]
    last = metrics_of("run")[-1]
    by_agent = (3 * last["policy/adversary/episode_return"] + last["policy/agent/episode_return"]) / 4
    assert last["episode_return"] == pytest.approx(by_agent)
    axiomrl_command("play", "run", "--video", "tag.mp4", "--opponent", "random")
    assert Path("tag.mp4").stat().st_size > 1000


@pytest.mark.parametrize(
    "env", ["mpe2.simple_spread_v4:parallel_env", "pettingzoo.classic.connect_four_v3:env"]
)
def test_mappo_and_check_take_either_api(env, capsys):
    assert train_serially(env=env, algo="mappo").gradient_steps > 0
    axiomrl_command("check", env, "--steps", 50)
    assert "Policy 'shared' would play" in capsys.readouterr().out
