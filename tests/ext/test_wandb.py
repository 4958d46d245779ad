from pathlib import Path

from tests.running import train_serially


def test_reports_and_evaluations_reach_an_offline_run_that_a_resume_continues(monkeypatch, tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **folders}.items():
        monkeypatch.setenv(name, value)
    import wandb

    try:
        for steps in (200, 400):
            run = train_serially(wandb="a-project", eval_every=1000, eval_episodes=1, total_steps=steps)
    finally:
        wandb.teardown()
    files = list(Path("run/wandb").glob("offline-run-*/run-*.wandb"))
    assert {file.name for file in files} == {f"run-{Path('run/wandb-id').read_text()}.wandb"}
    logged = b"".join(file.read_bytes() for file in files)
    for expected in ("a-project", "gae_lambda", "eval_return", repr(run.episode_return)):
        assert expected.encode() in logged
