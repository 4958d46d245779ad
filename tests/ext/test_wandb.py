from pathlib import Path

import pytest

import axiomrl
from tests.running import train_serially


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **folders}.items():
        monkeypatch.setenv(name, value)
    import wandb

    yield wandb
    wandb.teardown()


@pytest.mark.thorough
def test_a_failed_run_shows_as_failed_and_the_users_own_stays_open(wandb, monkeypatch):
    own, codes, finish = wandb.init(), [], wandb.Run.finish
    monkeypatch.setattr(wandb.Run, "finish", lambda run, exit_code=0: codes.append(exit_code) or finish(run))
    with pytest.raises(axiomrl.RunError):
        train_serially(wandb="a-project", extra_loss=lambda *_: 1 / 0)
    assert codes == [1] and wandb.run is own


def test_reports_and_evaluations_reach_an_offline_run_that_a_resume_continues(wandb):
    for steps in (200, 400):
        run = train_serially(wandb="a-project", eval_every=1000, eval_episodes=1, total_steps=steps)
    wandb.teardown()
    files = list(Path("run/wandb").glob("offline-run-*/run-*.wandb"))
    assert {file.name for file in files} == {f"run-{Path('run/wandb-id').read_text()}.wandb"}
    logged = b"".join(file.read_bytes() for file in files)
    for expected in ("a-project", "gae_lambda", "eval_return", repr(run.episode_return)):
        assert expected.encode() in logged
