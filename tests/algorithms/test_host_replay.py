"""A replay that stays on the host trains a policy on a GPU, whichever settings change along the way."""

import pytest

import axiomrl
from axiomrl.config.steerable import steerable
from tests.crossing import settings_for

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::UserWarning:minari")]


@pytest.mark.parametrize(
    ("algo", "feature"),
    [
        ("dqn", "one agent"),
        ("sac", "--hindsight"),
        ("dqn", "--population 2"),
        ("td3", "--simulator"),
        *(
            (algo, "one agent")
            for algo in ("rainbow", "sac", "crossq", "td3", "fasttd3", "flashsac", "ddpg", "bc", "iql", "cql")
        ),
    ],
)
@pytest.mark.thorough
def test_every_setting_may_follow_a_schedule(algo, feature, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    schedules = dict.fromkeys(steerable(algo), "0.3..0.2")
    assert {"reward_clip", "gamma"} <= schedules.keys()
    del schedules["imitate_weight"]  # which is refused without --imitate
    settings = settings_for(algo, feature)
    if "dataset" in settings:  # whose rewards are clipped once
        del schedules["reward_clip"]
    if "population" in settings:  # which needs something of its own to vary
        del schedules["lr"]
    placement = {"device": "cuda", "replay_device": "cpu", "cuda_graphs": True}
    run = axiomrl.train(**settings | schedules | placement, run_dir="run")
    assert run.status == "finished" and run.gradient_steps > 0
