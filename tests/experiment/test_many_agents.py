"""Shared and separate policies, central critics and self-play."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.learner.self_play import SelfPlay
from axiomrl.models.weights import FlatWeights
from axiomrl.shared.counters import ENV, OPPONENT, SCORE, Counters, EpisodeSummary
from axiomrl.shared.weights import Opponents
from tests.batches import make_algorithm
from tests.commands import axiomrl_command
from tests.running import latest_checkpoint, metrics_of, train_serially

QUICK = {"num_envs": 16, "rollout": 8, "minibatches": 2, "lr": 0.01, "total_steps": 3000, "hidden": 16}
NOTHING = np.zeros(1)


def train(game, **settings):
    return train_serially(**{"env": f"tests.toy_games:{game}"} | QUICK | settings)


def evaluation(capsys, *arguments):
    capsys.readouterr()
    axiomrl_command("eval", *arguments, "--json")
    return json.loads(capsys.readouterr().out)


@pytest.mark.thorough
def test_one_shared_policy_cannot_please_opposites_and_two_can(capsys):
    train("Opposites", run_dir="shared")
    assert evaluation(capsys, "shared")["mean_return"] == 0.5
    train("Opposites", policies={"left_*": "port"})
    assert (
        axiomrl.load("run", policy="port").act(NOTHING),
        axiomrl.load("run", policy="right_0").act(NOTHING),
    ) == (0, 2)
    assert evaluation(capsys, "run")["policy/right/mean_return"] == 1
    assert metrics_of("run")[-1]["policy/port/episode_return"] > 0.9
    with pytest.raises(axiomrl.SettingsError, match="choose a policy of port, right"):
        axiomrl.load("run")
    against = evaluation(capsys, "run", "--opponent", "shared")
    assert (against["win_rate"], against["loss_rate"]) == (0.5, 0)


@pytest.mark.thorough
def test_agents_with_other_spaces_get_policies_of_their_own_which_resume_and_export(capsys):
    train("Unlike", total_steps=1500)
    run = train("Unlike", total_steps=4000)
    assert run.gradient_steps == sum(
        each["optimizer"]["steps"] for each in latest_checkpoint("run")["algorithms"]
    )
    result = evaluation(capsys, "run", "--episodes", 20)
    assert result["policy/seer/mean_return"] == 1
    assert result["policy/driver/mean_return"] > 0.9
    axiomrl_command("export", "run", "--output", "net.pt2")
    assert torch.export.load("net-driver.pt2").module()(torch.zeros(5, 1))[0].shape == (5, 2)
    assert Path("net-seer.pt2").exists()
    axiomrl_command("plot", "run", "--output", "seer.png", "--metric", "policy/seer/episode_return")


@pytest.mark.parametrize("game", ["Secret", "Gossip"])
def test_mappos_critic_knows_what_its_agent_cannot_see(game):
    agent = axiomrl.load(train(game, algo="mappo").dir)
    own = NOTHING - (game == "Gossip")
    for secret in (0, 1):
        state = [secret] if game == "Secret" else {"player_0": own, "player_1": [secret]}
        assert agent.value(own, state) == pytest.approx(secret, abs=0.1)
    assert agent.act(own) in (0, 1, 2)


def test_self_play_learns_rates_its_past_and_resumes_with_it(capsys):
    train(
        "Duel", self_play=True, keep_opponents=3, opponent_every=400, total_steps=1500, lr_schedule="constant"
    )
    before = latest_checkpoint("run")["population"]
    assert [each["number"] for each in before["pool"]] == [2, 3, 4]
    assert metrics_of("run")[-1]["rating"] == before["rating"] > 50
    train("Duel", total_steps=2100, eval_every=10**6)
    assert json.loads(Path("run/evaluations.jsonl").read_text().splitlines()[-1])["win_rate"] > 0
    pool = latest_checkpoint("run")["population"]["pool"]
    assert [each["number"] for each in pool] == [4, 5, 6]
    torch.testing.assert_close(pool[0]["weights"], before["pool"][-1]["weights"], atol=0, rtol=0)
    result = evaluation(capsys, "run", "--opponent", "random", "--episodes", 600)
    assert (result["win_rate"], result["loss_rate"]) == (pytest.approx(2 / 3, abs=0.06), 0)


def test_a_frozen_opponent_acts_on_its_own_weights_and_is_never_trained_on():
    def keep(policy, minibatch, output):
        seen.append(minibatch)
        return torch.zeros(())

    seen = []
    run = train("Duel", self_play=True, opponent_every=10**6, opponent_share=1, extra_loss=keep, epochs=1)
    rows = {name: torch.cat([each[name][:-1] for each in seen], 1) for name in seen[0]}
    frozen, acted = rows["opponent"] > 0, ~rows["final"]
    assert not (rows["valid"] & frozen).any()
    assert run.steps == rows["valid"].sum() == (acted & frozen).sum()
    assert rows["log_prob"][acted & frozen].exp().numpy() == pytest.approx(1 / 3, abs=0.01)
    assert rows["log_prob"][rows["valid"]].exp().max() > 0.9


def test_opponents_that_win_are_met_most():
    algorithm = make_algorithm(hidden=[])
    shared, config = (
        Opponents(FlatWeights(algorithm.policy).size, 4),
        Config(opponent_every=1, opponent_share=0.8),
    )
    self_play = SelfPlay(
        PolicyMap.single(algorithm.policy.layout), [algorithm], shared, config, {}, Counters()
    )
    self_play.after_update([], Counters(steps=1))
    games = np.array(
        [[0, opponent, game % 10 < wins] for opponent, wins in ((1, 9), (2, 1)) for game in range(1000)],
        float,
    )
    for table in (games, games[:0], games[:1]):
        self_play.after_update(
            [EpisodeSummary(len(table), (ENV, OPPONENT, SCORE), table.tobytes())], Counters(steps=1)
        )
    rng = np.random.default_rng(0)
    shares = np.bincount([shared.draw(rng) for _ in range(5000)]) / 5000
    assert shares == pytest.approx([0.2, 0.8 * 0.03 / 0.86, 0.8 * 0.83 / 0.86], abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPole-v1", "algo": "mappo"}, "--algo mappo is for PettingZoo envs"),
        ({"env": "CartPole-v1", "self_play": True}, "--self-play needs two sides"),
        ({"env": "CartPole-v1", "policies": {"a": "b"}}, "--policies is for PettingZoo envs"),
        ({"algo": "mappo", "critic": "shared"}, "--algo mappo needs --critic central"),
        ({"self_play": True, "population": 2}, "--self-play and --population"),
        ({"self_play": True, "deterministic": True}, "--self-play and --deterministic"),
        ({"policies": {"sear": "a"}}, "'sear' matches none of the agents: seer, driver"),
        ({"policies": {"*": "a"}}, "driver cannot share 'a'"),
        ({"policies": {"seer": "../a"}}, "a name may hold"),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_a_folder_is_made(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train("Unlike", **settings)
    assert not Path("run").exists()


@pytest.mark.thorough
def test_a_deterministic_run_of_several_policies_replays_serially():
    settings = {
        "deterministic": True,
        "num_workers": 2,
        "population": 2,
        "total_steps": 600,
        "population_every": 200,
    }
    runs = [train("Unlike", serial=serial, run_dir=str(serial), **settings).dir for serial in (False, True)]
    first, second = ([each["policy"] for each in latest_checkpoint(run)["algorithms"]] for run in runs)
    assert len(first) == 4
    torch.testing.assert_close(first, second, rtol=0, atol=0)
